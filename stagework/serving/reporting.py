"""Write the task's part of a report, for `evaluate` and `stagework score`."""

from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.settings import TaskSettings
from stagework.core import paths
from stagework.serving.saved import SavedModel
from stagework.supervised import reporter as target_reporter
from stagework.task import Evaluation, Reporter


def make_reporter(saved: SavedModel, sections: TaskSettings) -> Reporter[Any] | None:
    usual: Any = target_reporter.Reporter if saved.supervised else None
    reporter = registry.task_part(saved.task, "Reporter") or usual
    return reporter(sections, saved.learner) if reporter else None


def write_details(
    reporter: Reporter[Any] | None, evaluation: Evaluation, root: Path
) -> dict[str, float]:
    """Fill the folders of plots and details under `root`. Return any more metrics."""
    plots, details = root / paths.PLOTS, root / paths.DETAILS
    for folder in (plots, details):
        folder.mkdir(parents=True, exist_ok=True)
    return reporter.write(evaluation, plots, details) if reporter else {}
