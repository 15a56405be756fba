"""`stagework.load`, which imports the libraries only when it is called."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stagework.serving.model import Model


def load(path: str | os.PathLike[str], *, trust_code: bool = False) -> Model:
    """Open a model's folder, such as `models/current/best`, or an export.

    A model of a project's own task or architecture carries that code. Outside its project, the
    code is run only with `trust_code`.
    """
    from stagework.core.cores import limit_busy_waiting

    limit_busy_waiting()
    from stagework.serving.model import Model

    return Model(path, trust_code)
