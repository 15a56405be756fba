"""The interface of a target in torch: its head, losses, calibration and measures."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import ClassifierTrainSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import score_rows
from stagework.store.columns import Table
from stagework.targets.labels import Labels, load_labels
from stagework.task import Batch, Calibration, Evaluation, Objective

if TYPE_CHECKING:
    from stagework.supervised.learner import SupervisedLearner

LabelsType = TypeVar("LabelsType", bound=Labels)
Outputs = dict[str, Tensor]  # `logits`, and from some models an `embedding`
_DECISIONS = ("predicted", "ranking", "confidence")  # columns that follow from the others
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


@dataclass(frozen=True)
class Run:
    """A model with its learner, and the chunks that it is run on. An ensemble has several."""

    learner: "SupervisedLearner[Any]"
    model: nn.Module
    chunks: Chunks


class Target(ABC, Generic[LabelsType]):
    monitor: str | None = None  # the measure that picks the best model, if not the first
    default_objectives: tuple[str, ...] = ("xent",)
    needs_embedding = False  # whether its predictions come from the `embedding`, not the logits
    has_logits = True  # whether its outputs can be scaled down without changing their meaning
    calibrates = False  # whether it has anything to `calibrate`
    needs_calibration = False  # whether its answers change without that
    example_score_name = "right"  # what `example_scores` gives, or gives the negative of
    unknown_labels_effect = "and no measure counts them"
    trivial_baseline = "majority"  # the name of its `prior` in the metrics

    final_pass: str | None = None  # of `score_whole`, for the best model on the validation split
    auc_first = False  # whether AUC leads where it is a measure. A task may set it
    headline: str | None = None  # the setting, or else `Labels.headline`. The learner sets it
    can_average = True  # whether several models of it can form an ensemble

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        """Load the labels from the normaliser's `facts`."""
        self.labels = cast(LabelsType, load_labels(facts))
        self.settings = settings

    def start_logits(self) -> Tensor:
        """Return the outputs of a head that has learnt nothing yet."""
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
        # Only a value that the user set is an error. A task's default is meant for classes.
        if self.settings.model_dump(exclude_unset=True).get("balanced_sampling"):
            raise StageworkError(
                f"train.balanced_sampling is for classes, and this model predicts "
                f"{self.labels.noun}. Leave it empty."
            )
        return None

    def emphasis(self) -> np.ndarray | None:
        """Return how much training weighs each output, if not all alike. Logits gain its log."""
        return None

    def fit_projection(self, train: Table, valid: Table) -> np.ndarray:
        """Fit the embedding's projection from the column `features`, if it `needs_embedding`."""
        raise NotImplementedError

    @abstractmethod
    def objectives(self) -> dict[str, Objective]:
        """Return the losses by name. Each is computed from the logits and the batch."""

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
        """Return the columns that follow from the predictions and any calibration."""
        return {}

    def exported(self, outputs: Outputs, calibration: Calibration) -> dict[str, Tensor]:
        """Return the outputs of an exported graph: `predict` and `decide` in one."""
        return self.predict(outputs)

    def test_measures(self) -> dict[str, Measure]:
        return {}

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        """Count the labels of these examples that the training split lacks."""
        return Counter()

    def with_unknown_labels(self, results: Table, examples: Table) -> Table:
        """Return the results, such that the measures tell those labels apart."""
        return results

    def findings(self, evaluation: Evaluation) -> list[str]:
        """Return paragraphs for the log and the report."""
        return []

    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """Return the measures by name. The first is the headline measure."""

    @abstractmethod
    def example_scores(self, results: Table) -> np.ndarray:
        """Return how well each row went, higher being better."""

    def score_whole(self, name: str, run: Run, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of a pass that a measure `needs`."""
        raise NotImplementedError(name)

    def final_calibration(self, columns: dict[str, np.ndarray]) -> Calibration:
        """Fit what is too slow for every validation, from the columns of `final_pass`."""
        return {}

    def align(self, first: dict[str, Any], other: dict[str, Any]) -> list[str]:
        """Fit one more member's facts to an ensemble's first. Name what cannot be made to agree."""
        return [] if first.get("labels") == other.get("labels") else ["labels"]

    def joint_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        """Return what is left to apply after an ensemble's calibrated predictions are averaged."""
        return {}

    def averaged(self, parts: Sequence[Table], runs: Sequence[Run]) -> dict[str, Any]:
        """Average several models' predictions or results, without their decisions."""
        columns = {name: parts[0][name] for name in parts[0].columns if name not in _DECISIONS}
        means = columns.keys() & {"probabilities", "value", "loss"}
        return columns | {name: np.mean([part[name] for part in parts], 0) for name in means}

    def predictions(self, runs: Sequence[Run], calibration: Calibration) -> Table:
        """Predict every row of chunks that hold no truth."""
        parts = [run.learner.predict_rows(run.model, run.chunks) for run in runs]
        return self._joined(parts, runs, calibration)

    def joint_results(self, runs: Sequence[Run], calibration: Calibration) -> Table:
        """Return for an ensemble what `score_rows` gives for one model."""
        parts = [score_rows(run.learner, run.model, run.chunks, measures={}) for run in runs]
        return self._joined(parts, runs, calibration)

    def _joined(self, parts: list[Table], runs: Sequence[Run], calibration: Calibration) -> Table:
        if len(parts) == 1:
            return parts[0]
        return runs[0].learner.decided(Table(self.averaged(parts, runs)), calibration)

    def rescored(self, results: Table, predictions: Table, chunks: Table) -> Table:
        """Return the results as they would be with other predictions for the same rows."""
        kept = {name: results[name] for name in results.columns if name not in _DECISIONS}
        return Table(kept | predictions.columns)

    def columns(self, predictions: Table) -> dict[str, Any]:
        """Give the columns that `stagework predict` prints."""
        return self.labels.answer_columns(predictions)

    def answers(self, predictions: Table) -> list[str]:
        """Return each prediction in a few words, for a picture's title."""
        return list(map(str, next(iter(self.columns(predictions).values()))))

    @abstractmethod
    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        """Write the target's plots, and list `most` mistakes with the examples' `shown` columns."""
