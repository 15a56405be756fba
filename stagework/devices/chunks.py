"""Gather whole batches from a split's chunks, within the memory budget."""

import numpy as np
import torch
from torch import Tensor

from stagework.devices.memory import free_memory
from stagework.devices.setup import data_memory, pinned
from stagework.store.batching import HostChunks
from stagework.store.columns import Table, gather, values_of

_WINDOW_BYTES = 1 << 25  # of a split that is too large to hold, in memory at a time


class Chunks(HostChunks):
    """One split's table, whose rows it turns into tensors on the device.

    Indices are worked out on the host, so that no batch waits for the device.
    """

    def __init__(self, table: Table, device: torch.device, resident: bool | None = None) -> None:
        super().__init__(table)
        self.device = device
        if resident is None:
            resident = device.type == "cuda" and table.nbytes < free_memory(device) // 4
        self.resident = resident
        # An accelerator runs a batch faster if it has met its shape before.
        self.rounds_lengths = device.type != "cpu"
        self.examples: Table | None = None  # that the rows were made from, if not by the stages
        self._on_device: dict[int, Tensor] = {}  # by the id of the column
        # The training split has half the budget, and whichever split is being scored the rest.
        allowance = data_memory(device) // 2
        self._streams = table.nbytes > allowance
        self._window = min(allowance // 2, _WINDOW_BYTES)

    def read(self, column: str, index: np.ndarray) -> np.ndarray:
        values = values_of(self.table[column])
        if not self._streams:
            return values.take(index, axis=0)
        return gather(values, np.where(index < 0, index + len(values), index), self._window)

    def take(self, column: str, index: np.ndarray) -> Tensor:
        """Like `read`, but return a tensor on the device."""
        if not self.resident:
            return self.send(self.read(column, index))
        values = values_of(self.table[column])
        if id(values) not in self._on_device:
            self._on_device[id(values)] = self._uploaded(values)
        places = self.send(index.ravel() % len(values))  # `index_select` takes no negative index
        gathered = self._on_device[id(values)].index_select(0, places)
        return gathered.unflatten(0, index.shape)

    def _uploaded(self, values: np.ndarray) -> Tensor:
        whole = self.send(np.array(values[:0])).new_empty(values.shape)
        rows = max(1, self._window * len(values) // max(values.nbytes, 1))
        for first in range(0, len(values), rows):
            whole[first : first + rows] = torch.from_numpy(np.array(values[first : first + rows]))
            self.table.release()
        return whole

    def padded_length(self, longest: int) -> int:
        """Round a training batch's length up to one of four lengths in each doubling."""
        step = max(8, 1 << max(int(longest - 1).bit_length() - 3, 0)) if self.rounds_lengths else 1
        return -(-int(longest) // step) * step

    def keep_budget(self) -> None:
        if self._streams:
            self.table.release()

    def send(self, array: np.ndarray | Tensor) -> Tensor:
        return pinned(array, self.device).to(self.device, non_blocking=self.device.type == "cuda")
