"""The multilabel target: a sigmoid for each label, binary cross-entropy, and thresholds."""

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
from stagework.store.columns import Table
from stagework.store.labels import UNKNOWN_MARK
from stagework.targets.classes.target import class_weights
from stagework.targets.multilabel.labels import MultiLabels, count_unseen, unseen_labels
from stagework.targets.multilabel.measures import MEASURES, choose_thresholds, example_f1
from stagework.targets.target import Constant, Crop, Mistakes, Outputs, Target
from stagework.task import Batch, Calibration, Evaluation, Objective


class MultilabelTarget(Target[MultiLabels]):
    trivial_baseline = "priors"
    calibrates = needs_calibration = True
    example_score_name = "F1"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        super().__init__(facts, settings)
        # Half an example more each way keeps the logit finite for a label that all examples have.
        self._priors = (np.array(self.labels.counts, np.float32) + 0.5) / (self.labels.examples + 1)

    @cached_property
    def _true_weights(self) -> np.ndarray | None:
        """How much each label's true examples count against its others."""
        if self.settings.class_weights == "balanced":
            return (1 - self._priors) / self._priors
        return class_weights(self.labels, self.settings)

    def emphasis(self) -> np.ndarray | None:
        return self._true_weights

    def start_logits(self) -> Tensor:
        return torch.from_numpy(self._priors).logit()

    def head(self, features: int) -> nn.Module:
        layer = nn.Linear(features, len(self.labels.classes))
        layer.bias.data.copy_(self.start_logits())
        return layer

    def prior(self, input_name: str) -> nn.Module:
        return Constant(self.start_logits(), input_name)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        marks = chunks.take("label", rows)
        batch = {"label": (marks == 1).float(), "known": marks != UNKNOWN_MARK}
        if share := self.settings.label_smoothing:
            # Towards the prior: smoothing towards a half would drown the rare labels.
            batch["smoothed"] = torch.lerp(batch["label"], chunks.send(self._priors), share)
        if self._true_weights is not None:
            batch["true_weights"] = chunks.send(self._true_weights)
        return batch

    def objectives(self) -> dict[str, Objective]:
        return {"xent": Objective(_cross_entropy)}

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].float().sigmoid()}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        # A label that is neither true nor ever predicted counts in no measure.
        probabilities = self.predict(outputs)["probabilities"] * batch["known"]
        return {"label": batch["label"].bool(), "probabilities": probabilities}

    def calibrate(self, valid: Table) -> Calibration:
        thresholds = choose_thresholds(valid["probabilities"], valid["label"])
        return {"thresholds": dict(zip(self.labels.names, thresholds.tolist(), strict=True))}

    def decide(self, predictions: Table, calibration: Calibration) -> dict[str, np.ndarray]:
        return {"predicted": predictions["probabilities"] >= self.labels.thresholds(calibration)}

    def joint_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        mean = np.mean([self.labels.thresholds(chosen) for chosen in calibrations], 0)
        return {"thresholds": dict(zip(self.labels.names, mean.tolist(), strict=True))}

    def measures(self) -> dict[str, Measure]:
        return dict(MEASURES)

    def example_scores(self, results: Table) -> np.ndarray:
        return example_f1(results)

    def exported(self, outputs: Outputs, calibration: Calibration) -> dict[str, Tensor]:
        columns, thresholds = (
            self.predict(outputs),
            torch.tensor(self.labels.thresholds(calibration)),
        )
        return columns | {"predicted": columns["probabilities"].double() >= thresholds}

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        return count_unseen(examples, rows, self.labels.classes)

    def findings(self, evaluation: Evaluation) -> list[str]:
        tested = evaluation.results["example"]
        return unseen_labels(evaluation.examples, tested, self.labels.classes)

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.multilabel.report import report_labels

        return report_labels(evaluation, self.labels, plots, details, most, shown)


def _cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """Sum the binary cross-entropy over the labels, and average over any ensemble members."""
    truth = batch["smoothed" if "smoothed" in batch else "label"]
    members = logits.float().reshape(*truth.shape, -1).mT
    losses = functional.binary_cross_entropy_with_logits(
        members,
        truth[:, None].expand_as(members),
        pos_weight=batch.get("true_weights"),
        reduction="none",
    )
    return (losses * batch["known"][:, None]).sum(2).mean(1)


TARGET = MultilabelTarget
