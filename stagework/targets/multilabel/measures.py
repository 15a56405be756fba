"""Measures for several labels, and the choice of each label's threshold."""

from functools import lru_cache

import numpy as np
from scipy import ndimage, special

from stagework.evaluation.measures import Measure, average_precision
from stagework.store.columns import Table

_GRID = np.linspace(-12, 8, 801)  # the logits that are tried
_BLUR = 0.2  # of the spread of a label's logits
_POOLED_WEIGHT = 50  # what all labels together count for, in true examples of one label


@lru_cache(1)  # several measures ask for the same table's
def label_counts(results: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count each label's true positives, examples and predictions."""
    truth, predicted = results["label"], results["predicted"]
    return (truth & predicted).sum(0), truth.sum(0), predicted.sum(0)


def macro_f1(results: Table) -> float:
    """Return the mean F1 of the labels that occur, as truth or as prediction."""
    right, true, predicted = label_counts(results)
    occurs = true + predicted > 0
    return float(np.mean(2 * right[occurs] / (true + predicted)[occurs])) if any(occurs) else np.nan


def micro_f1(results: Table) -> float:
    right, true, predicted = map(np.sum, label_counts(results))
    return float(2 * right / (true + predicted)) if true + predicted else np.nan


def average_precisions(results: Table) -> np.ndarray:
    """Return each label's average precision, or NaN if it has no true example."""
    scores, truth = (np.ascontiguousarray(results[name].T) for name in ("probabilities", "label"))
    return np.array(list(map(average_precision, scores, truth)))


def mean_average_precision(results: Table) -> float:
    return float(np.nanmean(average_precisions(results))) if results["label"].any() else np.nan


def exact_match(results: Table) -> float:
    return float((results["label"] == results["predicted"]).all(1).mean())


def example_f1(results: Table) -> np.ndarray:
    """Return each example's F1 over its labels. It is 1 where none is true or predicted."""
    truth, predicted = results["label"], results["predicted"]
    total = truth.sum(1) + predicted.sum(1)
    return np.where(total > 0, 2 * (truth & predicted).sum(1) / np.maximum(total, 1), 1.0)


MEASURES = {
    measure.__name__: Measure(measure, is_share=True)
    for measure in (macro_f1, micro_f1, mean_average_precision, exact_match)
}


def choose_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Choose for each label the probability threshold that gives the highest F1.

    The plain optimum fits the luck of a few examples. So each label's F1 curve is smoothed, and
    blended with the mean curve of all labels: the fewer its true examples, the more that decides.
    """
    counts = truth.sum(0)
    if not counts.any():
        return np.full(len(counts), 0.5)
    logits = special.logit(probabilities.astype(np.float64)).clip(_GRID[0] - 1, _GRID[-1] + 1)
    known = ((probabilities > 0) | truth.astype(bool)).T  # an unknown label's probability is 0
    labels = zip(logits.T, truth.T, known, strict=True)
    curves = np.stack([_f1_curve(own[rows], true[rows]) for own, true, rows in labels])
    blends = counts[:, None] * curves + _POOLED_WEIGHT * curves[counts > 0].mean(0)
    # Where validation is told apart without a mistake, the middle of the gap is the safest.
    best = (np.flatnonzero(blend >= blend.max() * (1 - 1e-9)) for blend in blends)
    return special.expit(_GRID[[places[len(places) // 2] for places in best]])


def _f1_curve(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    right, predicted = (
        len(values) - np.searchsorted(np.sort(values), _GRID) for values in (logits[truth], logits)
    )
    curve = 2 * right / np.maximum(predicted + truth.sum(), 1)
    blur = _BLUR * logits.std() / (_GRID[1] - _GRID[0]) if len(logits) else 0
    return ndimage.gaussian_filter1d(curve, max(blur, 0.1), mode="nearest")
