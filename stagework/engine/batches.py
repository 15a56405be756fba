"""Batches as a pure function of seed and step, gathered whole from the chunks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stagework.core.hashing import stable_hash
from stagework.engine.devices import data_memory
from stagework.store.columns import Table, values_of
from stagework.store.mapping import gather

_BATCHES_PER_BUCKET_POOL = 50
_WINDOW_BYTES = 1 << 25  # of a split that is too large to hold, in memory at a time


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
        # The training split has half the budget, and whichever split is being scored the rest.
        allowance = data_memory(device) // 2
        self._streams = table.nbytes > allowance
        self._window = min(allowance // 2, _WINDOW_BYTES)

    def read(self, column: str, index: np.ndarray) -> np.ndarray:
        """Rows of a plain column, or values of a ragged one. `index` may have any shape."""
        values = values_of(self.table[column])
        return gather(values, index, self._window) if self._streams else values.take(index, axis=0)

    def take(self, column: str, index: np.ndarray) -> Tensor:
        """What `read` gives, on the device."""
        if not self.resident:
            return self.send(self.read(column, index))
        if column not in self._on_device:
            self._on_device[column] = self._uploaded(values_of(self.table[column]))
        gathered = self._on_device[column].index_select(0, self.send(index.ravel()))
        return gathered.unflatten(0, index.shape)

    def _uploaded(self, values: np.ndarray) -> Tensor:
        whole = self.send(np.array(values[:0])).new_empty(values.shape)
        rows = max(1, self._window * len(values) // max(values.nbytes, 1))
        for first in range(0, len(values), rows):
            whole[first : first + rows] = torch.from_numpy(np.array(values[first : first + rows]))
            self.table.release()
        return whole

    def keep_budget(self) -> None:
        """To be called after reading from `table` itself."""
        if self._streams:
            self.table.release()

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
        rows, turns = self._plan_of(epoch)
        first = turns[position] * self.batch_size
        return rows[first : first + self.batch_size]

    def _plan(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch's batches end to end, and the order in which they come."""
        rng = np.random.default_rng(stable_hash(self.seed, epoch, "order"))
        if self._chances is None:
            rows = rng.permutation(self.rows)
        else:
            rows = rng.choice(self.rows, len(self.rows), p=self._chances)
        if self.lengths is None:
            return rows, np.arange(self.steps_per_epoch)
        for pool in _cut(rows, self.batch_size * _BATCHES_PER_BUCKET_POOL):
            pool[:] = pool[np.argsort(self.lengths[pool], kind="stable")]
        return rows, rng.permutation(self.steps_per_epoch)


def batches_in_order(rows: np.ndarray, lengths: np.ndarray | None, size: int) -> list[np.ndarray]:
    """The rows cut into batches, sorted by length if they have one."""
    return _cut(rows if lengths is None else rows[np.argsort(lengths[rows], kind="stable")], size)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
