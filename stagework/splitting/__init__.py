"""Assign examples to train, validation and test."""
