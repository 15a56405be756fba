"""Cut rows into batches, and draw the random numbers that a batch may use."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.store.columns import Table, values_of
from stagework.store.input_keys import input_table

SORTED_TOGETHER = 10_240  # rows; prediction works in such blocks, and so forms scoring's batches


@dataclass(frozen=True)
class BatchRng:
    """Random numbers for a step's examples. Dividing the step into parts does not change them."""

    seed: int
    step: int
    examples: int
    part: slice

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """Draw from [0, 1), with a leading axis of examples. Each `purpose` has a stream."""
        rng = np.random.default_rng(stable_hash(self.seed, self.step, purpose))
        return rng.random((self.examples, *shape), dtype=np.float32)[self.part]


def batches_in_order(rows: np.ndarray, lengths: np.ndarray | None, size: int) -> list[np.ndarray]:
    """Cut the rows into batches, sorted by length if they have one."""
    if lengths is not None:
        rows = rows[np.argsort(lengths[rows], kind="stable")]
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class HostChunks:
    """Gathers rows of a table as NumPy arrays. `Chunks` extends it to tensors on a device."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._views: dict[str, Self] = {}

    def read(self, column: str, index: np.ndarray) -> np.ndarray:
        """Return rows of a plain column, or values of a ragged one. `index` may have any shape."""
        return values_of(self.table[column]).take(index, axis=0)

    def take(self, column: str, index: np.ndarray) -> Any:
        return self.read(column, index)

    def keep_budget(self) -> None:
        """Release streamed pages. Call it after reading from `table` directly."""

    def of_input(self, key: str) -> Self:
        """Return the same chunks with one input's columns, under their plain names."""
        if key and key not in self._views:
            view = self._views[key] = copy.copy(self)
            view.table = input_table(self.table, key)
        return self._views[key] if key else self
