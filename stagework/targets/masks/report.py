"""The measures of each case and structure, the predicted masks, and slices that show them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from stagework.core.files import write_csv
from stagework.inputs.volume.scan_names import mask_name
from stagework.inputs.volume.scans import write_nifti
from stagework.report.pictures import picture, short
from stagework.targets.masks.measures import SURFACE_DICE
from stagework.targets.masks.target import MaskTarget
from stagework.task import Evaluation

_WORST_SHOWN = 4
_PLANES = ("sagittal", "coronal", "axial")
_PALETTE = colormaps["tab10"]


@dataclass(frozen=True)
class _Slice:
    voxels: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    aspect: float


def report_masks(
    evaluation: Evaluation,
    target: MaskTarget,
    mask_of: Callable[[int], np.ndarray],
    plots: Path,
    details: Path,
) -> None:
    """Write the tables, masks and slices. `mask_of` gives a test row's predicted mask."""
    results, examples = evaluation.results, evaluation.examples
    names = list(examples["id"].take(results["example"]))
    ranked = np.argsort(target.example_scores(results), kind="stable").tolist()
    _write_tables(evaluation, names, ranked, target.labels.names[1:], details)
    titles = {ranked[-1]: "best", ranked[len(ranked) // 2]: "median", ranked[0]: "worst"}
    typical, worst = {}, {case: list[_Slice]() for case in ranked[:_WORST_SHOWN]}
    for case, (row, example) in enumerate(zip(results["row"], results["example"], strict=True)):
        predicted = mask_of(row)
        path = details / "masks" / mask_name(names[case])
        write_nifti(path, target.labels.file_values(predicted), examples["affine"][example])
        truth = evaluation.chunks.table["truth"][row].reshape(predicted.shape)
        if case in titles:
            typical[case] = _slice(evaluation, example, truth, predicted, 0, truth > 0)
        if case in worst:
            wrong = truth != predicted
            worst[case] = [
                _slice(evaluation, example, truth, predicted, n, wrong) for n in range(3)
            ]
        examples.release()
        evaluation.chunks.table.release()

    def scores(case: int) -> str:
        first = results["dice"][case, :4]
        return "Dice " + ", ".join("none" if np.isnan(score) else f"{score:.2f}" for score in first)

    with picture(plots / "slices.png", 9, 0.4 + 2.8 * len(titles)) as figure:
        lines = figure.subplots(len(titles), 3, squeeze=False)
        for line, (case, title) in zip(lines, titles.items(), strict=True):
            shown = typical[case]
            _show(line[0], f"{title}: {_brief(names[case])}", shown, 0 * shown.truth)
            _show(line[1], "truth", shown, shown.truth)
            _show(line[2], f"prediction ({scores(case)})", shown, shown.predicted)
        _legend(figure, target.labels.names)
    with picture(plots / "most_mistaken_slices.png", 9, 0.8 + 2.6 * len(worst)) as figure:
        figure.suptitle("The worst cases. The prediction is filled, and the truth is outlined.")
        lines = figure.subplots(len(worst), 3, squeeze=False)
        for line, (case, slices) in zip(lines, worst.items(), strict=True):
            for axes, plane, shown in zip(line, _PLANES, slices, strict=True):
                _show(axes, plane, shown, shown.predicted, opacity=0.35)
                _outline(axes, shown.truth)
            line[0].set_ylabel(f"{_brief(names[case])}\n{scores(case)}")
        _legend(figure, target.labels.names)


def _write_tables(
    evaluation: Evaluation, names: list[str], ranked: list[int], labels: list[str], details: Path
) -> None:
    def cells(values: np.ndarray) -> list[float | None]:
        return [None if np.isnan(value) else value for value in values.round(4).tolist()]

    results = evaluation.results
    rows = ([name, *cells(case)] for name, case in zip(names, results["dice"], strict=True))
    write_csv(details / "dice.csv", ["id", *labels], rows)
    wanted = ("dice", "hd95", "true_ml", "predicted_ml", *SURFACE_DICE)
    columns = [name for name in wanted if name in results]
    values = np.stack([results[name] for name in columns], 2)
    rows = (
        [names[case], label, *cells(scores)]
        for case in ranked
        for label, scores in zip(labels, values[case], strict=True)
    )
    write_csv(details / "structures.csv", ["id", "structure", *columns], rows)


def _slice(
    evaluation: Evaluation,
    example: int,
    truth: np.ndarray,
    predicted: np.ndarray,
    axis: int,
    marked: np.ndarray,
) -> _Slice:
    """Take the first channel's slice across this axis in which most voxels are marked."""
    others = tuple(other for other in range(3) if other != axis)
    counts = np.count_nonzero(marked if marked.any() else truth, axis=others)
    at = counts.argmax() if counts.any() else len(counts) // 2
    voxels = evaluation.examples["voxels"][example].reshape(-1, *truth.shape)[0]
    across, up = evaluation.examples["spacing"][example, list(others)]
    scan, true, ours = (array.take(at, axis).T for array in (voxels, truth, predicted))
    return _Slice(scan, true, ours, up / across)


def _brief(name: str) -> str:
    """Shorten a name to its end, which tells cases apart."""
    return short(name[::-1], 28)[::-1]


def _show(axes: Axes, title: str, shown: _Slice, mask: np.ndarray, opacity: float = 0.55) -> None:
    colours = _PALETTE((mask.astype(int) - 1) % _PALETTE.N)
    colours[..., 3] = opacity * (mask > 0)
    low, high = np.percentile(shown.voxels, [0.5, 99.5])
    axes.imshow(shown.voxels, cmap="gray", vmin=low, vmax=high, origin="lower", aspect=shown.aspect)
    axes.imshow(colours, origin="lower", aspect=shown.aspect)
    axes.set(title=title, xticks=[], yticks=[])


def _outline(axes: Axes, mask: np.ndarray) -> None:
    height, width = mask.shape
    for number in np.unique(mask[mask > 0]).tolist():
        inside = np.pad(mask == number, 1).astype(float)
        colour = _PALETTE((number - 1) % _PALETTE.N)
        grid = np.arange(-1, width + 1), np.arange(-1, height + 1)
        axes.contour(*grid, inside, [0.5], colors=[colour], linewidths=1.5)
    axes.set(xlim=(-0.5, width - 0.5), ylim=(-0.5, height - 0.5))


def _legend(figure: Figure, names: list[str]) -> None:
    handles = [Patch(color=_PALETTE(n), label=short(name)) for n, name in enumerate(names[1:11])]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
