"""What the reporters of tasks with a target share."""

from pathlib import Path
from typing import Any

import numpy as np

from stagework.report.pictures import short
from stagework.targets.target import ExampleTarget
from stagework.task import Evaluation, Reporter

_MISTAKES = 1000


class TargetReporter(Reporter[Any]):
    """The target's report alone, for a project's own task that defines no `Reporter`."""

    shown = ("label",)

    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        self.learner.target.report(evaluation, plots, details, _MISTAKES, ())
        return {}


def answer_titles(
    evaluation: Evaluation, target: ExampleTarget, rows: np.ndarray, most: int
) -> list[str]:
    """The truth above the prediction for these rows of the results, each cut to `most` letters."""
    results, truths = evaluation.results.take(rows), evaluation.labels(rows)
    return [
        f"true: {short(true or '(none)', most)}\npredicted: {short(answer or '(none)', most)}"
        for true, answer in zip(truths, target.answers(results), strict=True)
    ]
