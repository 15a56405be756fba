"""Classify images, or verify who is in them."""
