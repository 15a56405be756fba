"""Add slices of the worst-classified scans to the target's report."""

from pathlib import Path

import numpy as np

from stagework.inputs.volume.boxes import volume
from stagework.report.pictures import picture
from stagework.supervised import reporter
from stagework.supervised.reporter import answer_titles
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_CLASSIFIED_SHOWN = 6


class Reporter(reporter.Reporter):
    def draw(self, evaluation: Evaluation, mistakes: Mistakes, plots: Path) -> None:
        """Draw the scans with the highest loss."""
        if self.learner.target.labels.per_position:  # whose own report shows slices
            return
        results = evaluation.results
        shown = np.argsort(-results["loss"], kind="stable")[:_CLASSIFIED_SHOWN]
        titles = answer_titles(evaluation, self.learner.target, shown, 12)
        with picture(plots / "slices.png", 1.2 + 1.6 * len(shown), 4.2) as figure:
            grid = figure.subplots(2, len(shown), squeeze=False)
            for (middle, brightest), case, title in zip(grid.T, shown, titles, strict=True):
                voxels = volume(evaluation.chunks.table, "voxels", results["row"][case])[0].astype(
                    float
                )
                for axes, values in (
                    (middle, voxels[..., voxels.shape[2] // 2]),
                    (brightest, voxels.max(2)),
                ):
                    axes.imshow(values.T, cmap="gray", origin="lower")
                    axes.set(xticks=[], yticks=[])
                middle.set_title(title)
            grid[0, 0].set_ylabel("middle slice")
            grid[1, 0].set_ylabel("brightest along z")
