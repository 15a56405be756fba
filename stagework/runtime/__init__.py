"""Devices and batches, as training, evaluation and inference all use them."""
