"""Stretches of a text, each of one kind, such as names."""
