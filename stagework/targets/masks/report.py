"""Dice for each case, the predicted masks, and slices with truth and prediction."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from stagework.core.files import write_csv
from stagework.evaluation.pictures import picture, short
from stagework.io.imaging.cases import mask_name
from stagework.io.imaging.scans import write_nifti
from stagework.targets.masks.target import MaskTarget
from stagework.task import Evaluation


def report_masks(
    evaluation: Evaluation,
    target: MaskTarget,
    segment: Callable[[int], np.ndarray],
    plots: Path,
    details: Path,
) -> None:
    """`segment` gives the predicted mask of a row of the test chunks."""
    results, examples, labels = evaluation.results, evaluation.examples, target.labels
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

    ranked = np.argsort(target.example_scores(results), kind="stable")
    titles = {ranked[-1]: "best", ranked[len(ranked) // 2]: "median", ranked[0]: "worst"}
    shown = {}
    for case, (row, example) in enumerate(zip(results["row"], results["example"], strict=True)):
        predicted = segment(row)
        path = details / "masks" / mask_name(names[case])
        write_nifti(path, target.mask_values(predicted), examples["affine"][example])
        if case in titles:
            shown[case] = f"{titles[case]}: {short(Path(names[case]).name, 28)}", predicted
    _draw_masks(plots / "slices.png", evaluation, labels, {case: shown[case] for case in titles})


def _draw_masks(
    path: Path, evaluation: Evaluation, labels: list[str], shown: dict[int, tuple[str, np.ndarray]]
) -> None:
    """`shown` has a heading and the predicted mask for each case."""
    results, examples = evaluation.results, evaluation.examples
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
                "none" if np.isnan(score) else f"{score:.2f}" for score in results["dice"][case, :4]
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
