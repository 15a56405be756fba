"""A DVC and PyTorch training pipeline. docs/interface.md lists what is public."""

from stagework.api import load, load_table
from stagework.version import __version__

__all__ = ["__version__", "load", "load_table"]
