"""The preset for recordings of sound."""
