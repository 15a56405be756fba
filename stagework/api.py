"""The package's functions, which import the libraries only when they are called."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stagework.serving.model import Model
    from stagework.store.columns import Table


def load(path: str | os.PathLike[str], *, trust_code: bool = False) -> Model:
    """Open a model's folder, such as `models/current/best`, or an export.

    A model of a project's own task or architecture carries that code. Outside its project, the
    code is run only with `trust_code`.
    """
    from stagework.core.cores import limit_busy_waiting

    limit_busy_waiting()
    from stagework.serving.model import Model

    return Model(path, trust_code)


def load_table(path: str | os.PathLike[str]) -> Table:
    """Open one of the pipeline's `.h5` files, such as `data/chunks/train.h5`."""
    from stagework.store.hdf5 import read_table

    return read_table(Path(path).expanduser())
