"""Slices with truth and prediction, Dice for each case, and the predicted masks."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from stagework import task
from stagework.core.files import write_csv
from stagework.formats.scans import write_nifti
from stagework.scoring.class_reports import report_classes
from stagework.scoring.pictures import picture, short
from stagework.tasks.volumes.learning import Segmenter
from stagework.tasks.volumes.learning.windows import volume
from stagework.tasks.volumes.reading.cases import stem
from stagework.tasks.volumes.settings import Settings

_CLASSIFIED_SHOWN = 6


def mask_name(scan: str) -> str:
    return ("series" if stem(scan) in ("", ".") else stem(scan)) + ".nii.gz"


def write_mask(path: Path, learner: Segmenter, classes: np.ndarray, affine: np.ndarray) -> None:
    """With the training masks' values, in the geometry of the scan's own file."""
    write_nifti(path, np.array(learner.normaliser.facts["mask_values"], np.uint8)[classes], affine)


class Reporter(task.Reporter[Settings]):
    shown = ("label",)

    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        if isinstance(self.learner, Segmenter):
            self._report_masks(evaluation, plots, details)
        else:
            report_classes(
                evaluation, self.learner.labels, plots, details, self.settings.evaluate.mistakes
            )
            self._draw_classified(plots / "slices.png", evaluation)
        return {}

    def _report_masks(self, evaluation: task.Evaluation, plots: Path, details: Path) -> None:
        results, examples, labels = evaluation.results, evaluation.examples, self.learner.labels
        names = list(examples["id"].take(results["example"]))
        scores = [
            [None if np.isnan(score) else score for score in case]
            for case in results["dice"].round(4).tolist()
        ]
        write_csv(
            details / "dice.csv",
            ["id", *labels[1:]],
            ([name, *case] for name, case in zip(names, scores, strict=True)),
        )

        ranked = np.argsort(self.learner.merit(results), kind="stable")
        titles = {ranked[-1]: "best", ranked[len(ranked) // 2]: "median", ranked[0]: "worst"}
        shown = {}
        for case, (row, example) in enumerate(zip(results["row"], results["example"], strict=True)):
            predicted = self.learner.segment(evaluation.model, evaluation.chunks, row)
            path = details / "masks" / mask_name(names[case])
            write_mask(path, self.learner, predicted, examples["affine"][example])
            if case in titles:
                shown[case] = f"{titles[case]}: {short(Path(names[case]).name, 28)}", predicted
        self._draw_masks(plots / "slices.png", evaluation, {case: shown[case] for case in titles})

    def _draw_masks(
        self, path: Path, evaluation: task.Evaluation, shown: dict[int, tuple[str, np.ndarray]]
    ) -> None:
        """`shown` has a heading and the predicted mask for each case."""
        results, examples, labels = evaluation.results, evaluation.examples, self.learner.labels
        palette = colormaps["tab10"]
        with picture(path, 9, 0.4 + 2.8 * len(shown)) as figure:
            lines = figure.subplots(len(shown), 3, squeeze=False)
            for line, (case, (heading, predicted)) in zip(lines, shown.items(), strict=True):
                row, example = results["row"][case], results["example"][case]
                truth = evaluation.chunks.table["truth"][row].reshape(predicted.shape)
                at = np.count_nonzero(truth, axis=(1, 2)).argmax()
                voxels = examples["voxels"][example].reshape(-1, *truth.shape)[0, at]
                aspect = examples["spacing"][example, 2] / examples["spacing"][example, 1]
                dice = ", ".join(
                    "none" if np.isnan(score) else f"{score:.2f}"
                    for score in results["dice"][case, :4]
                )
                panels = [
                    (heading, 0 * truth),
                    ("truth", truth),
                    (f"prediction (Dice {dice})", predicted),
                ]
                for axes, (title, mask) in zip(line, panels, strict=True):
                    colours = palette((mask[at].T.astype(int) - 1) % palette.N)
                    colours[..., 3] = 0.55 * (mask[at].T > 0)
                    axes.imshow(voxels.T, cmap="gray", origin="lower", aspect=aspect)
                    axes.imshow(colours, origin="lower", aspect=aspect)
                    axes.set(title=title, xticks=[], yticks=[])
            handles = [
                Patch(color=palette(index % palette.N), label=short(label))
                for index, label in enumerate(labels[1:11])
            ]
            figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)

    def _draw_classified(self, path: Path, evaluation: task.Evaluation) -> None:
        """The scans whose true class got the least probability."""
        results, labels = evaluation.results, self.learner.labels
        chances = results["probabilities"][np.arange(len(results)), results["label"]]
        shown = np.argsort(chances, kind="stable")[:_CLASSIFIED_SHOWN]
        with picture(path, 1.2 + 1.6 * len(shown), 4.2) as figure:
            grid = figure.subplots(2, len(shown), squeeze=False)
            for (middle, brightest), case in zip(grid.T, shown, strict=True):
                voxels = volume(evaluation.chunks.table, "voxels", results["row"][case])[0].astype(
                    float
                )
                for axes, values in (
                    (middle, voxels[..., voxels.shape[2] // 2]),
                    (brightest, voxels.max(2)),
                ):
                    axes.imshow(values.T, cmap="gray", origin="lower")
                    axes.set(xticks=[], yticks=[])
                true, predicted = (
                    labels[results["label"][case]],
                    labels[results["probabilities"][case].argmax()],
                )
                middle.set_title(f"true: {short(true, 12)}\npredicted: {short(predicted, 12)}")
            grid[0, 0].set_ylabel("middle slice")
            grid[1, 0].set_ylabel("brightest along z")
