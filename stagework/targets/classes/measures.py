"""Measures of a classifier, from the result columns `label` and `probabilities`."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from stagework.evaluation.measures import Measure
from stagework.store.columns import Table


def confusion(results: Table) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    classes = results["probabilities"].shape[1]
    cells = results["label"].astype(np.int64) * classes + results["probabilities"].argmax(1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


@lru_cache(1)  # each class's measures ask for the same table's
def per_class(results: Table) -> dict[str, np.ndarray]:
    """Precision, recall and F1 of each class. A value that would divide by zero is 0."""
    counts = confusion(results)
    right, true, predicted = np.diag(counts), counts.sum(1), counts.sum(0)
    return {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(true + predicted, 1),
    }


def accuracy(results: Table) -> float:
    return float((results["probabilities"].argmax(1) == results["label"]).mean())


def macro_f1(results: Table) -> float:
    """The mean F1 of the classes that occur, as truth or as prediction."""
    occurring = np.union1d(results["label"], results["probabilities"].argmax(1))
    return float(per_class(results)["f1"][occurring].mean())


def auc(results: Table) -> float:
    """The area under the ROC curve. With more classes, the mean of each against the rest."""
    labels, probabilities = results["label"], results["probabilities"]
    present, areas = np.unique(labels), []
    if len(present) < 2:
        return float("nan")
    for label in present[1:] if probabilities.shape[1] == 2 else present:
        own, others = (
            probabilities[labels == label, label],
            np.sort(probabilities[labels != label, label]),
        )
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas))


def class_measures(labels: Sequence[str]) -> dict[str, Measure]:
    def of_class(kind: str, index: int) -> Measure:
        return Measure(lambda results: per_class(results)[kind][index])

    return {
        "accuracy": Measure(accuracy),
        "macro_f1": Measure(macro_f1),
        **({"auc": Measure(auc)} if len(labels) == 2 else {}),
        **{
            f"{kind}.{label}": of_class(kind, index)
            for kind in ("precision", "recall", "f1")
            for index, label in enumerate(labels)
        },
    }


def confident_mistakes(results: Table, most: int) -> np.ndarray:
    """The rows with a wrong answer, the most confident first."""
    probabilities = results["probabilities"]
    wrong = np.flatnonzero(probabilities.argmax(1) != results["label"])
    return wrong[np.argsort(-probabilities[wrong].max(1), kind="stable")][:most]
