"""Finding the labels of the training split, and marking each example's."""

from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.store.columns import Table, each
from stagework.store.labels import separate_labels, sorted_labels, spelt_cell


def fit_multilabel(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    counts = _count(examples, train)
    if not counts:
        raise StageworkError(
            "no example of the training split has a label. "
            "Check the label column and what ingest skipped."
        )
    labels = sorted_labels(counts)
    say("Training labels: " + listing(f"'{label}' ({counts[label]:,})" for label in labels))
    for note in unseen_labels(examples, held_out, labels):
        say(f"Warning: {note}")
    return {
        "label_kind": "multilabel",
        "labels": labels,
        "label_counts": [counts[label] for label in labels],
        "examples": len(train),
    }


def _count(examples: Table, rows: np.ndarray) -> Counter[str]:
    return Counter(chain.from_iterable(map(separate_labels, each(examples, rows, "label"))))


def count_unseen(examples: Table, rows: np.ndarray, labels: list[str]) -> Counter[str]:
    counts = _count(examples, rows)
    return Counter({label: counts[label] for label in sorted_labels(counts.keys() - labels)})


def unseen_labels(examples: Table, rows: np.ndarray, labels: list[str]) -> list[str]:
    """A sentence if the rows have labels that training lacks. Tags have too long a tail to stop."""
    counts = count_unseen(examples, rows, labels)
    unseen = [f"'{spelt_cell(label, examples.meta)}' ({counts[label]:,})" for label in counts]
    start = "Labels that the training split lacks cannot be predicted, and no measure counts them"
    return [f"{start}: {listing(unseen, 10)}."] if unseen else []


def multilabel_columns(cells: Collection[str], facts: dict[str, Any]) -> np.ndarray:
    place = {label: number for number, label in enumerate(facts["labels"])}
    marks = np.zeros((len(cells), len(place)), np.uint8)
    for row, cell in zip(marks, cells, strict=True):
        row[[place[label] for label in separate_labels(cell) if label in place]] = 1
    return marks
