"""Forwards `python3 -m stagework.stages` to the repository's `stages` in an editable install.

A wheel leaves this file out, and holds that folder under this name.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    runpy.run_module("stages", run_name="__main__")
