"""Read new inputs and answer them, with a model in torch or an exported one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from stagework.inputs.input import Columns, InputSet
from stagework.store.columns import Table
from stagework.targets.labels import Labels

Examples = Mapping[str, Any]  # a block of columns, as a task's reader yields them


class Network(ABC):
    settings: Any  # the task's sections
    facts: dict[str, Any]  # the normaliser's
    labels: Labels
    inputs: InputSet
    calibration: dict[str, Any]
    batch_size: int

    @abstractmethod
    def predictions(self, examples: Examples) -> Table:
        """Return calibrated predictions. Their column `example` indexes into `examples`."""

    def answers(self, examples: Examples, output: Path) -> Columns:
        return self.labels.write_answers(self.predictions(examples), dict(examples), output)


class AnyPredictor(Protocol):
    """What `stagework predict` needs of a task's predictor."""

    options: ClassVar[tuple[str, ...]]

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Examples]: ...


class TargetPredictor(ABC):
    """Reads new inputs for a task with a target. An export carries it, so it needs no torch."""

    options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, network: Network) -> None:
        self.network, self.settings = network, network.settings

    @abstractmethod
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        """Yield blocks of columns, with a row for each input. Any files go in `output`."""


def chunk_rows(columns: Mapping[str, Any]) -> Table:
    """Turn a transform's result into a table that names each row's example."""
    return Table({"example": np.arange(len(Table(columns))), **columns})
