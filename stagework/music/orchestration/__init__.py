"""Arrange a piano part for an ensemble."""
