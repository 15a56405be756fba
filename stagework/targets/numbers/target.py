"""The number target. Models and losses see it standardised; all else is in its own units."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.config.train import ClassifierTrainSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table
from stagework.targets.numbers.labels import NumberLabels
from stagework.targets.numbers.measures import (
    FEWEST_RESIDUALS,
    MEASURES,
    bounds,
    coverage,
    half_width,
    residuals,
)
from stagework.targets.target import Constant, Crop, Mistakes, Outputs, Target
from stagework.task import Batch, Calibration, Evaluation, Objective

_LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}


class NumberTarget(Target[NumberLabels]):
    default_objectives = ("mse",)
    trivial_baseline = "mean"
    calibrates = needs_calibration = True
    example_score_name = "absolute error"
    has_logits = False

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        if settings.class_weights:
            raise StageworkError("train.class_weights: a number has no classes. Leave it empty.")
        super().__init__(facts, settings)
        self.mean, self.deviation = self.labels.mean, self.labels.deviation

    def head(self, features: int) -> nn.Module:
        return nn.Linear(features, 1)

    def prior(self, input_name: str) -> nn.Module:
        return Constant(torch.zeros(1), input_name)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        standardised = (chunks.table["label"][rows] - self.mean) / self.deviation
        return {"label": chunks.send(standardised.astype(np.float32))}

    def objectives(self) -> dict[str, Objective]:
        def objective(loss: Callable[..., Tensor]) -> Objective:
            def compute(outputs: Tensor, batch: Batch) -> Tensor:
                members = outputs.float().reshape(len(outputs), -1)  # of an ensemble, or just one
                truth = batch["label"][:, None].expand_as(members)
                return loss(members, truth, reduction="none").mean(1)

            return Objective(compute)

        return {name: objective(loss) for name, loss in _LOSSES.items()}

    def _in_units(self, standardised: Tensor) -> Tensor:
        """Undo the standardisation, on the CPU, since not every device has double precision."""
        return (
            standardised.cpu().double().reshape(standardised.shape[0]) * self.deviation + self.mean
        )

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"value": self._in_units(outputs["logits"])}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        return {"label": self._in_units(batch["label"]), **self.predict(outputs)}

    def calibrate(self, valid: Table) -> Calibration:
        return {"half_width": half_width(residuals(valid))}

    def decide(self, predictions: Table, calibration: Calibration) -> dict[str, np.ndarray]:
        return bounds(predictions["value"], calibration.get("half_width"))

    def joint_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        widths = [chosen.get("half_width") for chosen in calibrations]
        known = [width for width in widths if width is not None]
        return {"half_width": np.mean(known).item()} if known else {}

    def measures(self) -> dict[str, Measure]:
        return dict(MEASURES)

    def example_scores(self, results: Table) -> np.ndarray:
        return -np.abs(residuals(results))

    def exported(self, outputs: Outputs, calibration: Calibration) -> dict[str, Tensor]:
        columns: dict[str, Any] = self.predict(outputs)
        columns |= bounds(columns["value"], calibration.get("half_width"))
        return columns

    def rounded(self, value: float) -> str:
        """Format a value to three significant digits of the training standard deviation."""
        return f"{value:.{max(0, 2 - math.floor(math.log10(self.deviation)))}f}"

    def answers(self, predictions: Table) -> list[str]:
        return list(map(self.rounded, predictions["value"]))

    def findings(self, evaluation: Evaluation) -> list[str]:
        if (width := evaluation.calibration.get("half_width")) is None:
            return [
                f"The predictions have no interval, which needs {2 * FEWEST_RESIDUALS} validation "
                "examples. Raise split.valid."
            ]
        return [
            f"The 90% interval of a prediction is ± {self.rounded(width)}. It holds the true value "
            f"for {coverage(evaluation.results):.1%} of the test examples."
        ]

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.numbers.report import report_numbers

        return report_numbers(evaluation, self.rounded, plots, details, most, shown)


TARGET = NumberTarget
