"""Write the report's tables: scores by label, worst mistakes and likely wrong labels."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import shortened
from stagework.store.input_keys import by_input
from stagework.targets.classes.measures import KINDS, class_interval, class_rate
from stagework.task import Evaluation

MISTAKES, WRONG_LABELS = "mistakes.csv", "likely_wrong_labels.csv"
SUSPECT_LABELS = "suspect_labels.csv"
SURE = 0.9  # the confidence from which a disagreement casts doubt on the label


def write_label_table(
    details: Path,
    labels: Sequence[str],
    trained: Sequence[int],
    right: np.ndarray,
    true: np.ndarray,
    predicted: np.ndarray,
    more: Mapping[str, np.ndarray],
) -> None:
    """Write `labels.csv`, commonest first. `trained` omits labels that training lacks."""
    sizes = np.pad(trained, (0, len(labels) - len(trained)))

    def row(label: int) -> list[object]:
        counts = int(right[label]), int(true[label]), int(predicted[label])
        ends = [class_interval(kind, *counts) for kind in KINDS]
        rates = [
            *(
                class_rate(kind, *counts) if interval else math.nan
                for kind, interval in zip(KINDS, ends, strict=True)
            ),
            *(column[label] for column in more.values()),
            *(end for interval in ends for end in interval or (math.nan, math.nan)),
        ]
        cells = ("" if math.isnan(rate) else f"{rate:.4f}" for rate in rates)
        return [labels[label], sizes[label], *counts[1:], *cells]

    intervals = (f"{kind}_{end}" for kind in KINDS for end in ("low", "high"))
    header = ["label", "train", "test", "predicted", *KINDS, *more, *intervals]
    write_csv(details / "labels.csv", header, map(row, np.argsort(-sizes, kind="stable")))


def write_examples(
    evaluation: Evaluation,
    path: Path,
    rows: np.ndarray,
    shown: Sequence[str],
    answers: Mapping[str, list[Any]],
) -> None:
    """List these rows of the results. `answers` has their column `predicted`, and any more.

    The examples' `shown` columns and their labels stand before them. A table's many columns stand
    last, under the names that they have in its file.
    """
    examples, inputs = evaluation.results["example"][rows], by_input(evaluation.examples.meta)

    def cells(name: str) -> list[str]:
        values = (evaluation.examples[name][example] for example in examples)
        return [
            _number(value) if isinstance(value, float) else shortened(str(value))
            for value in values
        ]

    titles = {name: inputs.get(name.rpartition(".")[0], {}).get("column") for name in shown}
    columns = [(name, cells(name)) for name in ("id", *shown) if not titles.get(name)]
    columns += [("label", evaluation.labels(rows)), *answers.items()]
    columns += [(title, cells(name)) for name, title in titles.items() if title]
    header, values = zip(*columns, strict=True)
    write_csv(path, header, zip(*values, strict=True))


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.12g}"
