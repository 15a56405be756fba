"""A category, numbered by the training split. A rare or unseen one gets the number 0."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from stagework.config.section import Section
from stagework.inputs.input import Arrays, Columns, Input, InputState, typical_values
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label

_FEWEST_EXAMPLES = 2  # rarer categories share 0, so that training also teaches what 0 means
_RARE = "(rare)"


@lru_cache(1 << 16)
def plain_category(cell: str) -> str:
    """Remove what differs between spellings of one value. A spreadsheet drops leading zeros."""
    return re.sub(r"^0+(?=\d+$)", "", canonical_label(cell))


class CategoryState(InputState):
    categories: list[str]
    typical: tuple[list[str], list[float]] = ([], [])  # values, and their shares


class CategoryInput(Input[CategoryState, Section]):
    state_type = CategoryState
    options_type = Section
    shown = ("value",)

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        return {"value": list(cells)}

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[CategoryState, Arrays]:
        counts = Counter(map(plain_category, each(examples, train, "value")))
        common = sorted(name for name, count in counts.items() if count >= _FEWEST_EXAMPLES)
        # A rare value may be a name or an address, which the model must not store.
        sizes = [*map(counts.__getitem__, common)]
        ordered = np.repeat(np.array([*common, _RARE], object), [*sizes, len(train) - sum(sizes)])
        return CategoryState(categories=common, typical=typical_values(ordered)), {}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.state.categories, 1)}

    def transform(self, block: Table) -> Columns:
        names = map(plain_category, block["value"])
        return {"category": np.array([self._numbers.get(name, 0) for name in names])}

    def traits(self, examples: Table) -> Arrays:
        return {"category": self.transform(examples)["category"] == 0}

    def stand_ins(self) -> tuple[Columns, np.ndarray]:
        values, shares = self.state.typical
        return ({"value": values}, np.array(shares)) if values else super().stand_ins()

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"category": chunks.take("category", rows)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        return {"value": rng.choice([*self.state.categories, "unseen"], 7).tolist()}


INPUT = CategoryInput
