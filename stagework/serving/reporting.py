"""The task's own part of a report, which `evaluate` and `stagework score` share."""

from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.settings import TaskSettings
from stagework.core import paths
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.reporter import TargetReporter
from stagework.task import Evaluation, Learner, Reporter


def make_reporter(task: str, sections: TaskSettings, learner: Learner[Any]) -> Reporter[Any] | None:
    usual = TargetReporter if isinstance(learner, SupervisedLearner) else None
    reporter = registry.task_part(task, "Reporter") or usual
    return reporter(sections, learner) if reporter else None


def write_details(
    reporter: Reporter[Any] | None, evaluation: Evaluation, root: Path
) -> dict[str, float]:
    """Fill the folders of plots and details under `root`. Return any more metrics."""
    plots, details = root / paths.PLOTS, root / paths.DETAILS
    for folder in (plots, details):
        folder.mkdir(parents=True, exist_ok=True)
    return reporter.write(evaluation, plots, details) if reporter else {}


def target_findings(learner: Learner[Any], evaluation: Evaluation) -> list[str]:
    return learner.target.findings(evaluation) if isinstance(learner, SupervisedLearner) else []
