"""Predict and generate melodies."""
