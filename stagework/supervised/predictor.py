"""Read new inputs and answer them, with a model in torch or an exported one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stagework.core.log import say_skipped
from stagework.sources.files import input_source
from stagework.store.columns import Table
from stagework.supervised.reader import SupervisedReader
from stagework.targets.answers import answer_columns

Arrays = dict[str, np.ndarray]
Examples = Mapping[str, Any]  # a block of columns, as a task's reader yields them


class Network(ABC):
    settings: Any  # the task's sections
    facts: dict[str, Any]  # the normaliser's
    calibration: dict[str, Any]
    batch_size: int

    @abstractmethod
    def predictions(self, examples: Examples) -> Table:
        """The target's calibrated predictions. The column `example` has each one's place."""

    @abstractmethod
    def mask(self, scan: Examples) -> np.ndarray:
        """For a target of masks: one scan's, with the values that the training masks had."""

    def answers(self, examples: Examples) -> dict[str, Any]:
        return answer_columns(self.facts, self.predictions(examples))


class TargetPredictor(ABC):
    """Reads new inputs for a task with a target. An export carries it, so it needs no torch."""

    options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, network: Network) -> None:
        self.network, self.settings, self.facts = network, network.settings, network.facts

    @abstractmethod
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        """Yield blocks of columns, with a row for each input. Any files go in `output`."""

    @staticmethod
    def arrays(plan: Mapping[str, Any], table: Table, rows: np.ndarray) -> Arrays:
        """The exported graph's inputs for these rows of the chunks.

        `plan` has the normaliser's facts, and those of the learner's `export_plan`.
        """
        return {name: table[name][rows] for name in plan["columns"]}

    def synthetic_examples(self, rng: np.random.Generator) -> Examples | None:
        """A few examples of many sizes, on which an export can be checked without any data."""
        return None


def chunk_rows(columns: Mapping[str, Any]) -> Table:
    """A transform's result, with each row's example."""
    return Table({"example": np.arange(len(Table(columns))), **columns})


class ReaderPredictor(TargetPredictor):
    """New inputs go through the task's own `Reader`."""

    def __init__(self, network: Network, reader: type) -> None:
        super().__init__(network)
        self._reader = reader

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        reader = self._reader(self.settings)
        reader.needs_labels, reader.model_facts, reader.output_folder = False, self.facts, output
        read = reader.examples if isinstance(reader, SupervisedReader) else reader.read
        with closing(input_source(inputs, nested=False)) as source:
            for block in filter(lambda own: len(own["id"]), read(source, source.skips)):
                examples = {name: own for name, own in block.items() if name != "label"}
                predictions = self.network.predictions(examples)
                ids = Table({"id": block["id"]}).take(predictions["example"])["id"]
                yield {"id": list(ids), **answer_columns(self.facts, predictions)}
            for name, line, reason in source.skips.entries:
                say_skipped(name if line is None else f"{name}:{line}", reason)
