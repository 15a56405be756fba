"""The reporter of a task with a target."""

from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.config.settings import ReportSettings, TaskSettings
from stagework.report.pictures import short
from stagework.supervised.learner import SupervisedLearner
from stagework.targets.target import Mistakes, Target
from stagework.task import Evaluation


class Reporter(task.Reporter[Any]):
    """Writes the target's report. A preset may add pictures of its inputs."""

    learner: SupervisedLearner[Any]
    mistakes: Mistakes = (np.zeros(0, int), [])  # those that `write` has listed

    def __init__(self, settings: TaskSettings, learner: SupervisedLearner[Any]) -> None:
        super().__init__(settings, learner)
        self.shown = [*learner.input_set.shown(), "label"]

    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        most = getattr(self.settings.evaluate, "mistakes", ReportSettings().mistakes)
        target = self.learner.target
        self.mistakes = target.report(evaluation, plots, details, most, self.shown[:-1])
        self.draw(evaluation, self.mistakes, plots)
        return {}

    def draw(self, evaluation: Evaluation, mistakes: Mistakes, plots: Path) -> None:
        pass


def answer_titles(
    evaluation: Evaluation, target: Target[Any], rows: np.ndarray, most: int
) -> list[str]:
    """Return a title for each row: truth above prediction, each cut to `most` characters."""
    results, truths = evaluation.results.take(rows), evaluation.labels(rows)
    return [
        f"true: {short(true or '(none)', most)}\npredicted: {short(answer or '(none)', most)}"
        for true, answer in zip(truths, target.answers(results), strict=True)
    ]
