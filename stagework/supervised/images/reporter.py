"""Add a sheet of the worst mistakes to the target's report."""

from pathlib import Path

import numpy as np

from stagework.report.pictures import picture, short
from stagework.supervised import reporter
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_SHEET_COLUMNS, _MOST_ON_SHEET = 8, 24


class Reporter(reporter.Reporter):
    def draw(self, evaluation: Evaluation, mistakes: Mistakes, plots: Path) -> None:
        rows, answers = mistakes
        if not self.learner.target.labels.per_position:  # whose own report shows the masks
            _draw_sheet(plots / "mistakes.png", evaluation, rows[:_MOST_ON_SHEET], answers)


def _draw_sheet(path: Path, evaluation: Evaluation, rows: np.ndarray, answers: list[str]) -> None:
    lines = max(1, -(-len(rows) // _SHEET_COLUMNS))
    with picture(path, 10, 0.4 + 1.6 * lines) as figure:
        figure.suptitle(
            "The worst mistakes: the true label above the predicted one"
            if len(rows)
            else "No mistakes"
        )
        for place, (row, answer) in enumerate(zip(rows, answers, strict=False), 1):
            axes = figure.add_subplot(lines, _SHEET_COLUMNS, place)
            pixels = evaluation.chunks.table["pixels"][evaluation.results["row"][row]]
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            (true,) = evaluation.labels(row[None])
            axes.set_title(
                f"{short(true or '(none)', 16)}\n{short(answer or '(none)', 16)}", fontsize=8
            )
            axes.set_axis_off()
