"""The class target: a softmax head, cross-entropy, and accuracy with its kin."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.config.train import ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table, each
from stagework.store.labels import label_index
from stagework.targets.classes.calibration import calibrated_columns, fit_calibration
from stagework.targets.classes.labels import ClassLabels
from stagework.targets.classes.measures import (
    AUC,
    CALIBRATION_ERROR,
    class_measures,
    overall_measures,
    predicted,
)
from stagework.targets.labels import Labels
from stagework.targets.target import Crop, Mistakes, Outputs, Run, Target
from stagework.task import Batch, Calibration, Evaluation, Objective


class ClassPrior(nn.Module):
    """Answers with the training split's class shares, for each example or for each voxel."""

    log_shares: Tensor

    def __init__(self, counts: list[int], input_name: str, per_voxel: bool = False) -> None:
        super().__init__()
        self.input_name, self.per_voxel = input_name, per_voxel
        self.register_buffer(
            "log_shares", (torch.tensor(counts) / sum(counts)).clamp(min=1e-12).log()
        )

    def forward(self, batch: Batch) -> Tensor:
        values = batch[self.input_name]
        grid = values.shape[2:] if self.per_voxel else ()
        return self.log_shares.expand(values.shape[0], *grid, -1).movedim(-1, 1)


def class_weights(labels: Labels, settings: ClassifierTrainSettings) -> np.ndarray | None:
    """Return each class's weight in the loss, or None if all count alike."""
    if settings.class_weights == "balanced":
        counts = np.array(labels.counts, np.float32)
        return np.asarray(counts.mean() / counts.clip(1))
    if not settings.class_weights:
        return None
    weights = np.ones(len(labels.classes), np.float32)
    for label, weight in settings.class_weights.items():
        weights[label_index(label, labels.classes, "class_weights")] = weight
    return weights


class ClassTarget(Target[ClassLabels]):
    unknown_labels_effect = "so they count as mistakes"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        super().__init__(facts, settings)
        self.calibrates = settings.calibrate

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return class_weights(self.labels, self.settings)

    def head(self, features: int) -> nn.Module:
        return nn.Linear(features, len(self.labels.classes))

    def prior(self, input_name: str) -> nn.Module:
        return ClassPrior(self.labels.counts, input_name)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        labels = chunks.table["label"][rows].astype(np.int64)
        batch = {"label": chunks.send(labels)}
        if self._weights is not None:
            batch["weight"] = chunks.send(self._weights[labels])
        return batch

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        if not self.settings.balanced_sampling:
            return None
        return 1 / np.bincount(table["label"])[table["label"]]

    def objectives(self) -> dict[str, Objective]:
        return {"xent": Objective(self._cross_entropy)}

    def _cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return each example's loss, averaged over any third axis of members. -1 adds no loss."""
        logits = torch.atleast_3d(logits)
        labels = batch["label"][:, None].expand(-1, logits.shape[2])
        return functional.cross_entropy(
            logits,
            labels,
            reduction="none",
            ignore_index=-1,
            label_smoothing=self.settings.label_smoothing,
        ).mean(1)

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].softmax(1)}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        return {"label": batch["label"], **self.predict(outputs)}

    def emphasis(self) -> np.ndarray | None:
        emphasis = np.ones(len(self.labels.classes)) if self._weights is None else self._weights
        if self.settings.balanced_sampling:
            emphasis = emphasis / self.labels.counts
        return None if np.allclose(emphasis, emphasis[0], atol=0) else emphasis / emphasis.max()

    def calibrate(self, valid: Table) -> Calibration:
        probabilities, labels = valid["probabilities"], valid["label"]
        return fit_calibration(probabilities, labels, self.emphasis(), self.headline)

    def decide(self, predictions: Table, calibration: Calibration) -> dict[str, np.ndarray]:
        has_auc = self.auc_first or len(self.labels.classes) == 2
        return calibrated_columns(predictions, calibration, has_auc)

    def joint_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        fitted = [chosen["thresholds"] for chosen in calibrations if "thresholds" in chosen]
        return {"thresholds": np.mean(fitted, 0).tolist()} if fitted else {}

    def averaged(self, parts: Sequence[Table], runs: Sequence[Run]) -> dict[str, Any]:
        columns = super().averaged(parts, runs)
        if all("offsets" in run.learner.calibration for run in runs):
            # Their answers favour the rare classes, as their probabilities no longer do.
            columns["predicted"] = np.mean([part["ranking"] for part in parts], 0).argmax(1)
        return columns

    def measures(self) -> dict[str, Measure]:
        first = {"auc": AUC} if self.auc_first else {}
        counts = self.labels.counts or [1] * len(self.labels.classes)
        return first | overall_measures(counts) | class_measures(self.labels.classes)

    def test_measures(self) -> dict[str, Measure]:
        return {"calibration_error": CALIBRATION_ERROR}

    def example_scores(self, results: Table) -> np.ndarray:
        return predicted(results) == results["label"]

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        known = set(self.labels.classes)
        return Counter(label for label in each(examples, rows, "label") if label not in known)

    def with_unknown_labels(self, results: Table, examples: Table) -> Table:
        """Number the unknown labels after the known ones."""
        labels, unknown = results["label"].copy(), np.flatnonzero(results["label"] < 0)
        cells = examples["label"].take(results["example"][unknown])
        labels[unknown] = len(self.labels.classes) + cells.numbered()[1] if len(unknown) else 0
        return Table(results.columns | {"label": labels})

    def findings(self, evaluation: Evaluation) -> list[str]:
        error = f"{CALIBRATION_ERROR.compute(evaluation.results):.3f}"
        temperature = evaluation.calibration.get("temperature")
        fitted = (
            f"It is calibrated by a temperature of {temperature:.3g}, fitted on held-out examples."
            if temperature
            else "It is the mean of its models' probabilities."
            if "members" in evaluation.calibration
            else "It is not calibrated."
        )
        paragraph = f"On average, its confidence is {error} away from its accuracy. {fitted}"
        if not (thresholds := evaluation.calibration.get("thresholds")):
            return [paragraph]
        rare = int(np.argmin(self.labels.counts))
        rule = (
            f"It answers '{self.labels.names[rare]}' from a probability of {thresholds[rare]:.3g}"
            if len(thresholds) == 2
            else "Each class has a decision threshold"
        )
        return [paragraph, f"{rule}, which was chosen on held-out examples for macro F1."]

    def exported(self, outputs: Outputs, calibration: Calibration) -> dict[str, Tensor]:
        logits = outputs["logits"] / calibration.get("temperature", 1)
        offsets = calibration.get("offsets")
        columns = self.predict({"logits": logits + torch.tensor(offsets) if offsets else logits})
        if thresholds := calibration.get("thresholds"):
            columns["predicted"] = (columns["probabilities"] / torch.tensor(thresholds)).argmax(1)
        elif offsets:
            columns["predicted"] = logits.argmax(1)
        return columns

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.classes.report import report_classes

        names, trained = self.labels.names, self.labels.counts
        return report_classes(evaluation, names, trained, plots, details, most, shown)


TARGET = ClassTarget
