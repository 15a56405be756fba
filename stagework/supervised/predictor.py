"""The interface of a task's predictor, and of the model that it answers with."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stagework.inputs.input import Columns, InputSet
from stagework.store.columns import Table
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.targets.labels import Labels

Examples = Mapping[str, Any]  # a block of columns, as a task's reader yields them
_MOST_ENTRIES = 50_000  # in a block, most of which would be faulty


class Network(ABC):
    """A model in torch, in NumPy or in an export."""

    settings: Any  # the task's sections
    facts: dict[str, Any]  # the normaliser's
    labels: Labels
    inputs: InputSet
    calibration: dict[str, Any]
    batch_size: int

    @abstractmethod
    def predictions(self, examples: Examples) -> Table:
        """Return calibrated predictions. Their column `example` indexes into `examples`."""


class TargetPredictor(ABC):
    """Reads new inputs for a task with a target. An export carries it, so it needs no torch."""

    options: ClassVar[tuple[str, ...]] = ()
    explained_in_report = 0  # how many mistakes. It is 0 for a task that gives no reasons

    def __init__(self, network: Network) -> None:
        self.network, self.settings = network, network.settings

    @property
    def fields(self) -> dict[str, str]:
        """The kind of input under each key of a record. It is empty if records are not taken."""
        return {}

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        """Yield an entry for each input, in order, unless `blocks` is replaced."""
        raise NotImplementedError

    def blocks(self, new: NewInputs) -> Iterator[list[Entry]]:
        """Group the entries, such that the usable ones form the batches that `evaluate` forms."""
        block, size = [], 0.0
        for entry in self.entries(new):
            block.append(entry)
            size += 0 if entry.error else self.share_of_block(entry)
            if size > 1 - 1e-9 or len(block) == _MOST_ENTRIES:
                yield block
                block, size = [], 0
        if block:
            yield block

    def share_of_block(self, entry: Entry) -> float:
        return 1 / self.network.batch_size

    @abstractmethod
    def examples(self, block: list[Entry]) -> Examples:
        """Join the entries that have no error. Give one in `block` an error if it has to."""

    def shown(self, block: list[Entry]) -> Columns:
        """Return the inputs' columns that stand before the answers."""
        return {}

    def reasons(self, examples: Table, predictions: Table, files: list[Path]) -> Columns:
        """Explain each prediction. `files` has a path for each one's picture, if it needs one."""
        raise NotImplementedError


def values_of_usable(block: list[Entry]) -> list[Any]:
    return [entry.value for entry in block if not entry.error]


def chunk_rows(columns: Mapping[str, Any]) -> Table:
    """Turn a transform's result into a table that names each row's example."""
    return Table({"example": np.arange(len(Table(columns))), **columns})
