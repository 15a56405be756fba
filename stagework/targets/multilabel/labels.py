"""Find the labels of the training split, and mark each example's."""

from collections import Counter
from itertools import chain
from typing import Self

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.inputs.input import Arrays, Columns
from stagework.store.columns import Table, each
from stagework.store.labels import (
    UNKNOWN,
    UNKNOWN_MARK,
    joined_labels,
    separate_labels,
    sorted_labels,
    spelt_cell,
)
from stagework.targets.labels import Labels, say_label_counts
from stagework.task import Calibration


class MultiLabels(Labels):
    noun = "several labels"
    extras = ("top_k", "explain")

    examples: int  # in the training split

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        counts = _count(examples, train)
        if not counts:
            raise StageworkError(
                "no example of the training split has a label. "
                "Check the label column and what ingest skipped."
            )
        labels = sorted_labels(counts)
        say_label_counts({label: counts[label] for label in labels})
        for note in unseen_labels(examples, held_out, labels):
            say(f"Warning: {note}")
        sizes = [counts[label] for label in labels]
        return cls(labels=labels, label_counts=sizes, examples=len(train))

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        place = {label: number for number, label in enumerate(self.classes)}
        marks = np.zeros((len(block), len(place)), np.uint8)
        for row, cell in zip(marks, block["label"], strict=True):
            for label, doubt, _ in (name.partition(UNKNOWN) for name in separate_labels(cell)):
                if label in place and row[place[label]] != 1:
                    row[place[label]] = UNKNOWN_MARK if doubt else 1
        return {"label": marks}

    def named(self, marks: np.ndarray) -> list[str]:
        """Join each row's marked labels into one text."""
        names = np.array(self.names, object)
        return [joined_labels(names[np.flatnonzero(row)]) for row in marks]

    def thresholds(self, calibration: Calibration) -> np.ndarray:
        chosen = calibration.get("thresholds", {})
        return np.array([chosen.get(name, 0.5) for name in self.names])

    def answer_columns(self, predictions: Table) -> Columns:
        columns = zip(self.names, predictions["probabilities"].T, strict=True)
        shares = {f"p_{name}": column for name, column in columns}
        return {"labels": self.named(predictions["predicted"]), **shares}

    def evidence(self, predictions: Table, answered: Table) -> np.ndarray:
        """Add up the log-odds of the labels that were given, or else of the likeliest one."""
        given, likely = answered["predicted"], answered["probabilities"]
        marks = np.where(given.any(1)[:, None], given, likely == likely.max(1)[:, None])
        probabilities = predictions["probabilities"].astype(np.float64).clip(1e-38, 1 - 1e-8)
        return (np.log(probabilities / (1 - probabilities)) * marks).sum(1)

    def answers_differ(
        self, expected: Table, actual: Arrays, chosen: Calibration, tie: float
    ) -> bool:
        margins = np.abs(expected["probabilities"] - self.thresholds(chosen))
        return bool((margins[actual["predicted"] != expected["predicted"]] > tie).any())


def _count(examples: Table, rows: np.ndarray) -> Counter[str]:
    names = chain.from_iterable(map(separate_labels, each(examples, rows, "label")))
    return Counter(name for name in names if not name.endswith(UNKNOWN))


def count_unseen(examples: Table, rows: np.ndarray, labels: list[str]) -> Counter[str]:
    counts = _count(examples, rows)
    return Counter({label: counts[label] for label in sorted_labels(counts.keys() - labels)})


def unseen_labels(examples: Table, rows: np.ndarray, labels: list[str]) -> list[str]:
    """Describe the labels that training lacks. That is no error, since tags have a long tail."""
    counts = count_unseen(examples, rows, labels)
    unseen = [f"'{spelt_cell(label, examples.meta)}' ({counts[label]:,})" for label in counts]
    start = "Labels that the training split lacks cannot be predicted, and no measure counts them"
    return [f"{start}: {listing(unseen, 10)}."] if unseen else []


LABELS = MultiLabels
