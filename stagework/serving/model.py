"""Use a trained model from Python."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from stagework.serving.loading import load_model
from stagework.supervised.predictor import TargetPredictor


class Model:
    """A trained model. `stagework.load` opens one."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._loaded = load_model(Path(path).expanduser(), trust_code)
        self.task, self.labels = self._loaded.task, self._loaded.labels

    def predict(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> pd.DataFrame:
        """Return a row for each input. A task that makes files writes them in `output`."""
        return pd.concat(self.predict_blocks(inputs, output, **options))

    def predict_blocks(
        self, inputs: Any = None, output: str | os.PathLike[str] = "predictions", **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Like `predict`, but yield the rows in blocks, for inputs that do not fit in memory."""
        is_row_by_row = isinstance(self._loaded.predictor, TargetPredictor)
        has_index, done = is_row_by_row and isinstance(inputs, pd.DataFrame | pd.Series), 0
        for block in map(pd.DataFrame, self._loaded.predict_blocks(inputs, output, **options)):
            rows = slice(done, done := done + len(block))
            yield block.set_axis(inputs.index[rows] if has_index else range(done)[rows])
