"""A classifier's confusion matrix and surest mistakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.files import write_csv
from stagework.evaluation.pictures import picture, short
from stagework.targets.classes.measures import confident_mistakes, confusion
from stagework.targets.mistakes import write_mistakes
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_MOST_CLASSES = 40


def report_classes(
    evaluation: Evaluation,
    labels: Sequence[str],
    plots: Path,
    details: Path,
    most: int,
    shown: Sequence[str],
) -> Mistakes:
    """`shown` names the examples' columns that stand beside each of the `most` mistakes."""
    results = evaluation.results
    counts = confusion(results)
    _draw_confusion(plots / "confusion.png", counts, labels)
    rows = ([label, *row] for label, row in zip(labels, counts.tolist(), strict=True))
    write_csv(details / "confusion.csv", ["true", *labels], rows)

    worst = confident_mistakes(results, most)
    probabilities = results["probabilities"][worst]
    columns: dict[str, list[Any]] = {
        "predicted": [labels[index] for index in probabilities.argmax(1)],
        "probability": [round(value, 4) for value in probabilities.max(1).tolist()],
    }
    return write_mistakes(evaluation, details, worst, shown, columns)


def _draw_confusion(path: Path, counts: np.ndarray, labels: Sequence[str]) -> None:
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_MOST_CLASSES])
    shares = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    names = [short(labels[index]) for index in shown]
    side = 3.5 + 0.3 * len(shown)
    with picture(path, side + 0.8, side) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, label="share of the true class", shrink=0.8)
        axes.set_xticks(range(len(shown)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(shown)), names)
        part = f" (the {len(shown)} largest classes)" if len(shown) < len(labels) else ""
        axes.set(xlabel="predicted", ylabel="true", title=f"Test examples{part}")
        for row, column in np.argwhere(shares > 0):
            colour = "white" if shares[row, column] > 0.5 else "black"
            count = counts[shown[row], shown[column]]
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
