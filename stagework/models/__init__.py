"""Layers and losses that are not particular to one task."""
