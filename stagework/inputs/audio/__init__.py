"""A recording of sound."""
