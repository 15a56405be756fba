"""A number, standardised by the training split, with a flag for when it is missing."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.core.errors import Unreadable
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table

_MISSING = ("", "?", "na", "n/a", "nan", "null")
_MOST_DEVIATIONS = 10  # so that one wild value cannot decide an answer alone


class NumberState(InputState):
    mean: float
    deviation: float


class NumberInput(Input[NumberState, Section]):
    state_type = NumberState
    options_type = Section
    shown = ("value",)

    def read(self, cell: str) -> dict[str, Any]:
        if cell.strip().lower() in _MISSING:
            return {"value": math.nan}
        with suppress(ValueError):
            if math.isfinite(value := float(cell)):
                return {"value": value}
        raise Unreadable("it is not a plain number, such as 1234.5")

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[NumberState, Arrays]:
        values = examples["value"][train]
        known = values[~np.isnan(values)]
        if not len(known):
            return NumberState(mean=0, deviation=1), {}
        return NumberState(mean=known.mean(), deviation=known.std() or 1), {}

    def transform(self, block: Table) -> Columns:
        scores = (block["value"] - self.state.mean) / self.state.deviation
        clipped = np.nan_to_num(scores.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS))
        return {"number": np.stack([clipped, np.isnan(scores)], 1).astype(np.float32)}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"number": chunks.take("number", rows)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        return {"value": np.append(rng.normal(self.state.mean, self.state.deviation, 6), np.nan)}


INPUT = NumberInput
