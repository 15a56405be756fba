"""A table's column of categories."""
