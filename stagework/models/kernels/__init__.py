"""Faster forms of common operations, mostly for a CPU. Models use them through layers."""
