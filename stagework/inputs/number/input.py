"""A number, as its standard score, its rank among the training split's, and whether it is blank."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.inputs.input import Arrays, Columns, Input, InputState, typical_values
from stagework.inputs.number.cells import decimal_mark, read_number
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table

SCORE, RANK, BLANK = range(3)  # the last axis of the column `number`
_MOST_DEVIATIONS = 10  # so that one wild value cannot decide an answer alone
_QUANTILES = 129


class Scale(InputState):
    mean: float = 0
    deviation: float = 1
    quantiles: list[float] = [0]  # distinct, and taken to be evenly spaced in rank


class NumberState(InputState):
    scales: list[Scale]
    typical: tuple[list[float], list[float]] = ([], [])  # values, and their shares


class NumberInput(Input[NumberState, Section]):
    """A subclass may derive several numbers from each cell, in `numbers`."""

    state_type = NumberState
    options_type = Section
    shown = ("value",)

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        decimal, values = spelling.get("decimal", "point"), None
        if decimal == "point" and "_" not in "".join(cells):
            with suppress(ValueError):  # many times faster, where it works
                values = np.array([cell or "nan" for cell in cells], float)
        if values is None:
            spelling = {**spelling, "decimal": decimal_mark(cells, decimal)}
            values = np.array([read_number(cell, spelling) for cell in cells])
        return {"value": np.where(np.isfinite(values), values, np.nan)}

    def numbers(self, examples: Table) -> np.ndarray:
        """Return the numbers that a model gets, shaped (examples, numbers)."""
        return np.asarray(examples["value"][:, None])

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[NumberState, Arrays]:
        numbers = self.numbers(examples.select("value").take(train))
        known = [values[~np.isnan(values)] for values in numbers.T]
        typical = typical_values(np.sort(known[0]))
        return NumberState(scales=list(map(_scale, known)), typical=typical), {}

    def traits(self, examples: Table) -> Arrays:
        return {"value": examples["value"], "blank": np.isnan(examples["value"])}

    def stand_ins(self) -> tuple[Columns, np.ndarray]:
        values, shares = self.state.typical
        return ({"value": np.array(values)}, np.array(shares)) if values else super().stand_ins()

    def transform(self, block: Table) -> Columns:
        columns = []
        for values, scale in zip(self.numbers(block).T, self.state.scales, strict=True):
            scores = (values - scale.mean) / scale.deviation
            ranks = np.interp(values, scale.quantiles, np.linspace(0, 1, len(scale.quantiles)))
            is_blank = np.isnan(values)
            scores = np.nan_to_num(scores.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS))
            columns.append(np.stack([scores, np.where(is_blank, -1, ranks), is_blank], 1))
        return {"number": np.stack(columns, 1).astype(np.float32)}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"number": chunks.take("number", rows)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        return {"value": np.append(rng.choice(self.state.scales[0].quantiles, 6), np.nan)}


def _scale(known: np.ndarray) -> Scale:
    if not len(known):
        return Scale()
    quantiles = np.unique(np.quantile(known, np.linspace(0, 1, _QUANTILES), method="nearest"))
    return Scale(mean=known.mean(), deviation=known.std() or 1, quantiles=quantiles.tolist())


INPUT = NumberInput
