"""Measures and pictures that several tasks share."""
