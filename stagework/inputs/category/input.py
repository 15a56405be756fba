"""A category, numbered by the training split. A rare or unseen one gets the number 0."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.core.errors import listing
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label

_FEWEST_EXAMPLES = 2  # rarer categories share 0, so that training also teaches what 0 means
_FEWEST_ROWS = 5  # that can show that a column is spelt differently now


@lru_cache(1 << 16)
def plain_category(cell: str) -> str:
    """Remove what differs between spellings of one value. A spreadsheet drops leading zeros."""
    return re.sub(r"^0+(?=\d+$)", "", canonical_label(cell))


class CategoryState(InputState):
    categories: list[str]
    column: str = ""
    known_share: float = 0  # of the training rows, whose category is among those


class CategoryInput(Input[CategoryState, Section]):
    state_type = CategoryState
    options_type = Section
    shown = ("value",)
    _rows = _unknown = 0  # since the last note

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        return {"value": list(cells)}

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[CategoryState, Arrays]:
        counts = Counter(map(plain_category, each(examples, train, "value")))
        common = sorted(name for name, count in counts.items() if count >= _FEWEST_EXAMPLES)
        known = sum(map(counts.__getitem__, common))
        return CategoryState(categories=common, known_share=round(known / len(train), 2)), {}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.state.categories, 1)}

    def transform(self, block: Table) -> Columns:
        names = map(plain_category, block["value"])
        numbers = np.array([self._numbers.get(name, 0) for name in names])
        self._rows += len(numbers)
        self._unknown += int((numbers == 0).sum())
        return {"category": numbers}

    def notes(self) -> list[str]:
        rows, unknown, self._rows, self._unknown = self._rows, self._unknown, 0, 0
        if rows < _FEWEST_ROWS or rows - unknown > self.state.known_share * rows / 2:
            return []
        return [
            f"In '{self.state.column}', {unknown:,} of {rows:,} rows have a value that training "
            f"lacked. It had {listing(map(repr, self.state.categories), 3)}."
        ] * bool(self.state.categories)

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"category": chunks.take("category", rows)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        return {"value": rng.choice([*self.state.categories, "unseen"], 7).tolist()}


INPUT = CategoryInput
