"""Use a trained model from Python."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from stagework.core.errors import StageworkError
from stagework.serving.loading import load_model
from stagework.sources.tables.read import ENDINGS
from stagework.supervised.predictor import TargetPredictor


class Model:
    """A trained model. `stagework.load` opens one."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._folder, self._trust_code = Path(path).expanduser().absolute(), trust_code
        self._loaded = load_model(Path(path).expanduser(), trust_code)
        self.task, self.labels = self._loaded.task, self._loaded.labels

    @cached_property
    def module(self) -> Any:
        """The torch module, in evaluation mode. It is called with a batch, as in training."""
        from stagework.devices.setup import choose_device  # an export runs without torch
        from stagework.serving.saved import SavedModel

        return SavedModel.load(self._folder, choose_device(), self._trust_code).model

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
        if Path(output).suffix.lower() in ENDINGS and not os.path.isdir(output):
            raise StageworkError(
                "output is the folder for masks, music and heat maps. Save the table that "
                "predict returns yourself, as with its to_csv."
            )
        for columns in self._loaded.predict_blocks(inputs, output, **options):
            block = pd.DataFrame({name: _exact(column) for name, column in columns.items()})
            rows = slice(done, done := done + len(block))
            yield block.set_axis(inputs.index[rows] if has_index else range(done)[rows])


def _exact(column: Any) -> Any:
    """Keep whole numbers with gaps from becoming floats, which would round a long id."""
    has_gaps = isinstance(column, list) and {int, type(None)} == set(map(type, column))
    return pd.array(column, object) if has_gaps else column
