"""Batches as a pure function of seed and step, gathered whole from the chunks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stagework.core.hashing import stable_hash
from stagework.store.columns import Table, values_of

_BATCHES_PER_BUCKET_POOL = 50


class Chunks:
    """One split's table, and the way from its rows to tensors on the device.

    Indices are worked out on the host, so that no batch waits for the device.
    """

    def __init__(self, table: Table, device: torch.device, resident: bool | None = None) -> None:
        self.table, self.device = table, device
        if resident is None:
            resident = device.type == "cuda" and table.nbytes < _usable_memory(device) // 4
        self.resident = resident
        self._on_device: dict[str, Tensor] = {}

    def take(self, column: str, index: np.ndarray) -> Tensor:
        """Rows of a plain column, or values of a ragged one. `index` may have any shape."""
        values = values_of(self.table[column])
        if not self.resident:
            return self.send(values.take(index, axis=0))
        if column not in self._on_device:
            self._on_device[column] = self.send(np.array(values))
        gathered = self._on_device[column].index_select(0, self.send(index.ravel()))
        return gathered.view(*index.shape, *values.shape[1:])

    def send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _usable_memory(device: torch.device) -> int:
    free, total = torch.cuda.mem_get_info(device)
    return min(free, int(total * torch.cuda.get_per_process_memory_fraction(device)))


@dataclass(frozen=True)
class Draws:
    """Random numbers for each example of a step, the same however the step is divided."""

    seed: int
    step: int
    examples: int
    part: slice

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """In [0, 1), with a leading axis of examples. Each `purpose` has its own stream."""
        rng = np.random.default_rng(stable_hash(self.seed, self.step, purpose))
        return rng.random((self.examples, *shape), dtype=np.float32)[self.part]


class Order:
    """Which rows each step trains on. Each of `rows` comes once an epoch, or by its chance."""

    def __init__(
        self,
        rows: np.ndarray,
        lengths: np.ndarray | None,
        batch_size: int,
        seed: int,
        chances: np.ndarray | None = None,
    ) -> None:
        self.rows, self.lengths, self.batch_size, self.seed = rows, lengths, batch_size, seed
        self._chances = None if chances is None else chances[rows] / chances[rows].sum()
        self.steps_per_epoch = -(-len(rows) // batch_size)
        # Of two epochs, since batches are gathered a little ahead.
        self._plan_of = lru_cache(2)(self._plan)

    def at(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        rows: np.ndarray = self._plan_of(epoch)[position]
        return rows

    def _plan(self, epoch: int) -> list[np.ndarray]:
        rng = np.random.default_rng(stable_hash(self.seed, epoch, "order"))
        if self._chances is None:
            rows = rng.permutation(self.rows)
        else:
            rows = rng.choice(self.rows, len(self.rows), p=self._chances)
        if self.lengths is None:
            return _cut(rows, self.batch_size)
        batches = [
            batch
            for pool in _cut(rows, self.batch_size * _BATCHES_PER_BUCKET_POOL)
            for batch in batches_in_order(pool, self.lengths, self.batch_size)
        ]
        return [batches[index] for index in rng.permutation(len(batches))]


def batches_in_order(rows: np.ndarray, lengths: np.ndarray | None, size: int) -> list[np.ndarray]:
    """The rows cut into batches, sorted by length if they have one."""
    return _cut(rows if lengths is None else rows[np.argsort(lengths[rows], kind="stable")], size)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
