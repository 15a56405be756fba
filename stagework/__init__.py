"""A DVC and PyTorch training pipeline."""

__version__ = "0.1.0"
