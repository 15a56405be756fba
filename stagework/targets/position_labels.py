"""The torch-free side of a target with an answer for each word or pixel.

Such an example has one or more rows: a text's windows, or a photo's tiles. Neighbours overlap, and
each row answers only for its own core. So the counts of the rows add up to those of the example.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from stagework.inputs.input import InputSet
from stagework.store.columns import Table
from stagework.targets.labels import Labels, RunGraph
from stagework.task import Calibration


class PositionLabels(Labels):
    per_position = True

    @abstractmethod
    def decoded(self, probabilities: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        """Return a row's answer for its core. The outputs are on the first axis."""

    @abstractmethod
    def counts_of(self, answer: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        """Count for each class what is right, what is true and what is predicted, in three rows."""

    @abstractmethod
    def joined(self, answers: list[np.ndarray], chunks: Table, rows: np.ndarray) -> np.ndarray:
        """Join the answers of one example's rows."""

    def answers(
        self, probabilities: np.ndarray, chunks: Table, rows: np.ndarray, chosen: Calibration
    ) -> list[Any]:
        pairs = zip(probabilities, rows.tolist(), strict=True)
        return [self.decoded(values, chunks, row) for values, row in pairs]

    def by_example(self, predictions: Table, chunks: Table) -> Table:
        examples, firsts = np.unique(chunks["example"], return_index=True)
        answers = [
            self.joined([predictions["answer"][row] for row in rows], chunks, rows)
            for rows in np.split(np.arange(len(chunks)), firsts[1:])
        ]
        return Table({"example": examples, "answer": answers})

    def graph_predictions(
        self, run: RunGraph, inputs: InputSet, table: Table, rows: np.ndarray, chosen: Calibration
    ) -> Table:
        probabilities = run(self.graph_inputs(inputs, table, rows))["probabilities"]
        return Table({"answer": self.answers(probabilities, table, rows, chosen)})
