"""The interface of a target: everything that follows from what is predicted, whatever the input.

Each kind has a folder. Its `labels.py` serves `normalise` and `chunk` without torch, its
`target.py` implements this interface, and its `report.py` serves `evaluate`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table
from stagework.targets.answers import answer_columns
from stagework.task import Batch, Calibration, Evaluation, Objective

Outputs = dict[str, Tensor]  # `logits`, and from some models an `embedding`
Head = Callable[[int], nn.Module]  # makes a model's last layer for that many features
Crop = Callable[[str], Tensor]  # cuts a column of per-voxel labels as the batch's input was cut
Mistakes = tuple[np.ndarray, list[str]]  # rows of the results, worst first, and their answers


class Constant(nn.Module):
    """Gives every example the same outputs."""

    outputs: Tensor

    def __init__(self, outputs: Tensor, input_name: str) -> None:
        super().__init__()
        self.input_name = input_name
        self.register_buffer("outputs", outputs)

    def forward(self, batch: Batch) -> Tensor:
        return self.outputs.expand(len(batch[self.input_name]), -1)


class Target(ABC):
    monitor: str | None = None  # the measure that picks the best model, if not the first
    default_objectives: tuple[str, ...] = ("xent",)
    needs_embedding = False  # whether its predictions come from the `embedding`, not the logits
    has_logits = True  # whether its outputs can be scaled down without changing their meaning
    calibrates = False  # whether it has anything to `calibrate`
    needs_calibration = False  # whether its answers change without that
    example_score_name = "right"  # what `example_scores` gives, or gives the negative of
    unknown_labels_effect = "and no measure counts them"
    trivial_baseline = "majority"  # the name of its `prior` in the metrics

    def start_logits(self) -> Tensor:
        """The outputs of a head that has learnt nothing yet."""
        return torch.zeros(())

    @abstractmethod
    def head(self, features: int) -> nn.Module:
        """Make the layer that turns a model's features into logits."""

    @abstractmethod
    def prior(self, input_name: str) -> nn.Module:
        """Make the baseline that ignores its input, and reads only the shape of that tensor."""

    @abstractmethod
    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        """Gather the right answers, and how much each counts."""

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        return None

    def fit_projection(self, train: Table, valid: Table) -> np.ndarray:
        """If it `needs_embedding`: the matrix that suits it best, from the column `features`."""
        raise NotImplementedError

    @abstractmethod
    def objectives(self) -> dict[str, Objective]:
        """Each is computed from the logits and the batch."""

    @abstractmethod
    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        """Turn a model's outputs into predictions. It needs no truth."""

    @abstractmethod
    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """Give the result columns that the measures are computed from."""

    def calibrate(self, valid: Table) -> Calibration:
        """Fit what `decide` needs to the validation split's results."""
        return {}

    def decide(self, predictions: Table, calibration: Calibration) -> dict[str, np.ndarray]:
        """The columns that follow from the predictions and the calibration, which may be empty."""
        return {}

    def exported(self, outputs: Outputs, calibration: Calibration) -> dict[str, Tensor]:
        """The outputs of an exported graph: `predict` and `decide` in one."""
        return self.predict(outputs)

    def test_measures(self) -> dict[str, Measure]:
        return {}

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        """How often these examples have each label that the training split lacks."""
        return Counter()

    def with_unknown_labels(self, results: Table, examples: Table) -> Table:
        """The results, such that the measures tell those labels apart."""
        return results

    def findings(self, evaluation: Evaluation) -> list[str]:
        """Paragraphs for the log and the report."""
        return []

    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """The first is the headline measure."""

    @abstractmethod
    def example_scores(self, results: Table) -> np.ndarray:
        """How well each row went, higher being better."""


class ExampleTarget(Target):
    """A target with one answer for each example, which fits in a row of a table."""

    facts: dict[str, Any]  # the normaliser's

    def columns(self, predictions: Table) -> dict[str, Any]:
        """Give the columns that `stagework predict` prints."""
        return answer_columns(self.facts, predictions)

    def answers(self, predictions: Table) -> list[str]:
        """Each prediction in a few words, for a picture's title."""
        return list(map(str, next(iter(self.columns(predictions).values()))))

    @abstractmethod
    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        """Write the target's plots, and list `most` mistakes with the examples' `shown` columns."""
