"""Measures of a classifier, from the result columns `label` and `probabilities`.

The columns `predicted` and `confidence` spare a pass over all classes, and results of the first
release lack them. A label beyond the model's own is one that it never saw.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from stagework.evaluation.intervals import wilson_interval
from stagework.evaluation.measures import MOST_CLASSES_LISTED, Measure, average_precision
from stagework.store.columns import Table

KINDS = ("precision", "recall", "f1")
_MOST_CLASSES_IN_FULL = 4  # with more, precision and recall are minor and F1 stands for them
_BINS = 15


def predicted(results: Table) -> np.ndarray:
    return results["predicted"] if "predicted" in results else results["probabilities"].argmax(1)


def confidence(results: Table) -> np.ndarray:
    return results["confidence"] if "confidence" in results else results["probabilities"].max(1)


@lru_cache(2)  # each class's measures ask for the same table's
def class_counts(results: Table, classes: int = 0) -> np.ndarray:
    """Count each class's true positives, examples and predictions, for at least `classes`."""
    labels, answers = results["label"], predicted(results)
    size = max(classes, labels.max() + 1, answers.max() + 1)
    columns = (labels[labels == answers], labels, answers)
    return np.stack([np.bincount(column, minlength=size) for column in columns], 1)


def class_rate(kind: str, right: int, true: int, answered: int) -> float:
    """Return a class's precision, recall or F1, or NaN if the class was not tested."""
    if not true:
        return math.nan
    whole = {"precision": answered, "recall": true, "f1": (true + answered) / 2}[kind]
    return right / whole if whole else 0.0


def class_interval(kind: str, right: int, true: int, answered: int) -> tuple[float, float] | None:
    """Return a rate's Wilson interval. F1 is 2J / (1 + J), so it uses that of the Jaccard J."""
    whole = {"precision": answered, "recall": true, "f1": true + answered - right}[kind]
    if not (true and whole):
        return None
    low, high = wilson_interval(right / whole, whole)
    return (2 * low / (1 + low), 2 * high / (1 + high)) if kind == "f1" else (low, high)


def accuracy(results: Table) -> float:
    return float((predicted(results) == results["label"]).mean())


def macro_f1(results: Table) -> float:
    """Return the mean F1 of the classes that occur, as truth or as prediction.

    It is NaN if the truth has one class, where a constant answer would score 1.
    """
    counts = class_counts(results)
    right, true, answered = counts[counts.any(1)].T
    return float((2 * right / (true + answered)).mean()) if (true > 0).sum() > 1 else math.nan


def balanced_trials(results: Table) -> float:
    """Return how many examples of even classes would measure the mean over classes as well."""
    true = class_counts(results)[:, 1]
    return float((true > 0).sum() ** 2 / (1 / true[true > 0]).sum())


def _ranking(results: Table) -> np.ndarray:
    return results["ranking" if "ranking" in results else "probabilities"]


def auc(results: Table) -> float:
    """Return the area under the ROC curve. With more classes, the mean of each against the rest."""
    labels, scores = results["label"], _ranking(results)
    present, classes, areas = np.unique(labels), scores.shape[1], []
    for label in present[(present == 1) if classes == 2 else (present < classes)]:
        positives, others = scores[labels == label, label], np.sort(scores[labels != label, label])
        if len(others):
            beaten = np.searchsorted(others, positives, "left") + np.searchsorted(
                others, positives, "right"
            )
            areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas)) if areas else float("nan")


def confidence_bins(results: Table) -> np.ndarray:
    """Return each bin's count, summed confidence and right answers, shaped (3, bins)."""
    sure, is_right = confidence(results), predicted(results) == results["label"]
    place = (np.ceil(sure.astype(np.float64) * _BINS).astype(int) - 1).clip(0, _BINS - 1)
    return np.stack([np.bincount(place, weights, _BINS) for weights in (None, sure, is_right)])


def calibration_error(results: Table) -> float:
    _, sure, right = confidence_bins(results)
    return float(np.abs(sure - right).sum() / len(results))


AUC = Measure(auc, is_share=True, most_trials=balanced_trials)
CALIBRATION_ERROR = Measure(calibration_error, maximise=False, is_share=True)


def overall_measures(counts: Sequence[int] | np.ndarray) -> dict[str, Measure]:
    """Return the measures over all classes. `counts` has each class's training examples."""
    measures = {
        "accuracy": Measure(accuracy, is_share=True),
        "macro_f1": Measure(macro_f1, is_share=True, most_trials=balanced_trials),
    }
    if len(counts) != 2:
        return measures
    # Near-even classes would swap roles with a few more rows, so the first must be clearly rarer.
    positive = 0 if 3 * counts[0] <= 2 * counts[1] else 1

    def of_positives(results: Table) -> float:
        truth = results["label"] == positive
        return math.nan if truth.all() else average_precision(_ranking(results)[:, positive], truth)

    def positives(results: Table) -> float:
        return float((results["label"] == positive).sum())

    precision = Measure(of_positives, is_share=True, most_trials=positives)
    return measures | {"auc": AUC, "average_precision": precision}


def class_measures(labels: Sequence[str]) -> dict[str, Measure]:
    def of_class(kind: str, index: int) -> Measure:
        counts = partial(class_counts, classes=len(labels))
        most = MOST_CLASSES_LISTED if kind == "f1" else _MOST_CLASSES_IN_FULL
        return Measure(
            lambda results: class_rate(kind, *counts(results)[index].tolist()),
            is_share=True,
            is_of_class=True,
            is_minor=len(labels) > most,
            interval=lambda results: class_interval(kind, *counts(results)[index].tolist()),
        )

    return {
        f"{kind}.{label}": of_class(kind, index)
        for kind in KINDS
        for index, label in enumerate(labels)
    }


def confident_mistakes(results: Table) -> np.ndarray:
    """Return the rows with a wrong answer, the most confident first."""
    wrong = np.flatnonzero(predicted(results) != results["label"])
    return wrong[np.argsort(-confidence(results)[wrong], kind="stable")]
