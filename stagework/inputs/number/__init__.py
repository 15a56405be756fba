"""A table's column of numbers."""
