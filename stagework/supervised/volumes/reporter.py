"""The target's report and, for labels, slices of the scans that went worst."""

from functools import partial
from pathlib import Path

import numpy as np

from stagework import task
from stagework.inputs.volume.boxes import volume
from stagework.report.pictures import picture
from stagework.supervised.reporter import answer_titles
from stagework.supervised.volumes.settings import Settings
from stagework.targets.masks.report import report_masks

_CLASSIFIED_SHOWN = 6


class Reporter(task.Reporter[Settings]):
    shown = ("label",)

    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        target = self.learner.target
        if self.learner.segments:
            mask_of = partial(self.learner.scored_mask, evaluation.model)
            report_masks(evaluation, target, mask_of, plots, details)
        else:
            target.report(evaluation, plots, details, self.settings.evaluate.mistakes, ())
            self._draw_classified(plots / "slices.png", evaluation)
        return {}

    def _draw_classified(self, path: Path, evaluation: task.Evaluation) -> None:
        """The scans with the highest loss."""
        results = evaluation.results
        shown = np.argsort(-results["loss"], kind="stable")[:_CLASSIFIED_SHOWN]
        titles = answer_titles(evaluation, self.learner.target, shown, 12)
        with picture(path, 1.2 + 1.6 * len(shown), 4.2) as figure:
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
