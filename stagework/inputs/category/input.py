"""A category, numbered by the training split. A rare or unseen one gets the number 0."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label

_FEWEST_EXAMPLES = 2  # rarer categories share 0, so that training also teaches what 0 means


class CategoryState(InputState):
    categories: list[str]


class CategoryInput(Input[CategoryState, Section]):
    state_type = CategoryState
    options_type = Section
    shown = ("value",)

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        # A spreadsheet drops a code's leading zeros.
        plain = {cell: re.sub(r"^0+(?=\d+$)", "", canonical_label(cell)) for cell in set(cells)}
        return {"value": [plain[cell] for cell in cells]}

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[CategoryState, Arrays]:
        counts = Counter(each(examples, train, "value"))
        common = sorted(name for name, count in counts.items() if count >= _FEWEST_EXAMPLES)
        return CategoryState(categories=common), {}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.state.categories, 1)}

    def transform(self, block: Table) -> Columns:
        return {"category": np.array([self._numbers.get(name, 0) for name in block["value"]])}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"category": chunks.take("category", rows)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        return {"value": rng.choice([*self.state.categories, "unseen"], 7).tolist()}


INPUT = CategoryInput
