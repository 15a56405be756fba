"""Measures of several labels, from the result columns `label`, `probabilities` and `predicted`."""

from functools import lru_cache

import numpy as np

from stagework.evaluation.measures import Measure
from stagework.store.columns import Table


@lru_cache(1)  # several measures ask for the same table's
def label_counts(results: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label, how often it is rightly predicted, true and predicted."""
    truth, predicted = results["label"], results["predicted"]
    return (truth & predicted).sum(0), truth.sum(0), predicted.sum(0)


def macro_f1(results: Table) -> float:
    """The mean F1 of the labels that occur, as truth or as prediction."""
    right, true, predicted = label_counts(results)
    occurs = true + predicted > 0
    return float(np.mean(2 * right[occurs] / (true + predicted)[occurs])) if any(occurs) else np.nan


def micro_f1(results: Table) -> float:
    right, true, predicted = map(np.sum, label_counts(results))
    return float(2 * right / (true + predicted)) if true + predicted else np.nan


def average_precisions(results: Table) -> np.ndarray:
    """For each label, the mean precision at the scores of its true examples; NaN if it has none."""
    scores, truth = (np.ascontiguousarray(results[name].T) for name in ("probabilities", "label"))
    found = np.full(len(scores), np.nan)
    for label in np.flatnonzero(truth.any(1)):
        everyone, own = np.sort(scores[label]), np.sort(scores[label][truth[label]])
        reached = len(everyone) - np.searchsorted(everyone, own)
        found[label] = np.mean((len(own) - np.searchsorted(own, own)) / reached)
    return found


def mean_average_precision(results: Table) -> float:
    return float(np.nanmean(average_precisions(results))) if results["label"].any() else np.nan


def exact_match(results: Table) -> float:
    return float((results["label"] == results["predicted"]).all(1).mean())


def example_f1(results: Table) -> np.ndarray:
    """Each example's F1 over its labels. It is 1 where none is true and none is predicted."""
    truth, predicted = results["label"], results["predicted"]
    total = truth.sum(1) + predicted.sum(1)
    return np.where(total > 0, 2 * (truth & predicted).sum(1) / np.maximum(total, 1), 1.0)


MEASURES = {
    measure.__name__: Measure(measure, is_share=True)
    for measure in (macro_f1, micro_f1, mean_average_precision, exact_match)
}
