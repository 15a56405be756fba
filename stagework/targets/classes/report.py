"""A classifier's tables and pictures: its classes, confusions, surest mistakes and calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from stagework.core.files import write_csv
from stagework.evaluation.intervals import wilson_interval
from stagework.report.pictures import picture, short
from stagework.store.columns import Table
from stagework.targets.classes.measures import (
    calibration_error,
    confidence,
    confidence_bins,
    confident_mistakes,
    predicted,
)
from stagework.targets.report_tables import (
    MISTAKES,
    SURE,
    WRONG_LABELS,
    write_examples,
    write_label_table,
)
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_MOST_CLASSES_DRAWN, _MOST_CONFUSED_DRAWN = 100, 40


def report_classes(
    evaluation: Evaluation,
    labels: Sequence[str],
    trained: Sequence[int],
    plots: Path,
    details: Path,
    most: int,
    shown: Sequence[str],
) -> Mistakes:
    """Write the tables and plots. The `most` worst mistakes are listed with the `shown` columns."""
    results = evaluation.results
    numbers, first = np.unique(results["label"], return_index=True)
    labels = [*labels, *evaluation.labels(first[numbers >= len(labels)])]
    counts = confusion(results, len(labels))
    _draw_confusion(plots / "confusion.png", counts, labels)
    _draw_reliability(plots / "reliability.png", results)
    rows = ([label, *counts[[row]].toarray()[0].tolist()] for row, label in enumerate(labels))
    write_csv(details / "confusion.csv", ["true", *labels], rows)
    _write_pairs(details / "confused_pairs.csv", counts, labels)
    write_label_table(details, labels, trained, counts.diagonal(), counts.sum(1), counts.sum(0), {})

    worst, sure = confident_mistakes(results)[:most], confidence(results)
    answers = [labels[index] for index in predicted(results)[worst]]
    for name, count in ((MISTAKES, len(worst)), (WRONG_LABELS, np.sum(sure[worst] >= SURE))):
        columns: dict[str, list[Any]] = {
            "predicted": answers[:count],
            "probability": [f"{value:.4f}" for value in sure[worst[:count]]],
        }
        write_examples(evaluation, details / name, worst[:count], shown, columns)
    return worst, answers


def confusion(results: Table, classes: int) -> sparse.csr_array:
    """Return the confusion matrix: a row for each true class, a column for each predicted one."""
    cells = np.ones(len(results), np.int64), (results["label"], predicted(results))
    return sparse.csr_array(cells, shape=(classes, classes))


def _confused_pairs(counts: sparse.csr_array) -> list[tuple[int, int, int]]:
    """Return the true class, the predicted one and the count, the commonest first."""
    cells = counts.tocoo()
    pairs = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
    return sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: -pair[2])


def _write_pairs(path: Path, counts: sparse.csr_array, labels: Sequence[str]) -> None:
    sizes = counts.sum(1)
    rows = (
        [labels[true], labels[answer], count, f"{count / sizes[true]:.4f}"]
        for true, answer, count in _confused_pairs(counts)
    )
    write_csv(path, ["label", "predicted", "count", "share_of_label"], rows)


def _draw_confusion(path: Path, counts: sparse.csr_array, labels: Sequence[str]) -> None:
    shown, part = np.arange(len(labels)), ""
    if len(labels) > _MOST_CLASSES_DRAWN:
        confused = dict.fromkeys(label for pair in _confused_pairs(counts) for label in pair[:2])
        shown = np.array([*confused, *np.setdiff1d(shown, list(confused))][:_MOST_CONFUSED_DRAWN])
        part = f": the {len(shown)} most confused of {len(labels):,} classes"
    cells = counts[shown][:, shown].toarray()
    shares = cells / np.maximum(counts.sum(1)[shown, None], 1)
    names, is_large = [short(labels[index], 32) for index in shown.tolist()], len(shown) > 20
    side = 3.5 + (0.17 if is_large else 0.3) * len(shown)
    text: dict[str, Any] = {"size": 7 if is_large else 9, "ha": "center", "va": "center"}
    slant: dict[str, Any] = {"rotation": 90} if is_large else {"rotation": 45, "ha": "right"}
    with picture(path, side + 0.8, side) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, label="share of the true class", shrink=min(0.8, 4 / side))
        axes.set_xticks(range(len(shown)), names, **slant)
        axes.set_yticks(range(len(shown)), names)
        axes.set(xlabel="predicted", ylabel="true", title=f"Test examples{part}")
        for row, column in np.argwhere(cells):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(cells[row, column]), c=colour, **text)


def _draw_reliability(path: Path, results: Table) -> None:
    bins = confidence_bins(results)
    counts, sure, right = bins[:, bins[0] > 0]
    accuracy, edges = right / counts, np.linspace(0, 1, bins.shape[1] + 1)
    ends = np.array(list(map(wilson_interval, accuracy, counts))).T
    with picture(path, 5.5, 5.5) as figure:
        curve, spread = figure.subplots(2, sharex=True, height_ratios=[4, 1])
        curve.plot([0, 1], [0, 1], color="0.6", linestyle=":", label="calibrated")
        label = "the model, with 95% intervals"
        curve.errorbar(sure / counts, accuracy, abs(ends - accuracy), fmt="o", label=label)
        title = f"Calibration error {calibration_error(results):.3f}"
        curve.set(xlim=(0, 1.02), ylim=(0, 1.02), ylabel="accuracy", title=title)
        curve.legend(loc="upper left")
        spread.stairs(bins[0], edges, fill=True)
        spread.set(xlabel="confidence", ylabel="examples")
