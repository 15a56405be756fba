"""Choosing each label's threshold on the validation split."""

import numpy as np
from scipy import ndimage, special

_GRID = np.linspace(-12, 8, 801)  # the logits that are tried
_BLUR = 0.2  # of the spread of a label's logits
_POOLED_WEIGHT = 50  # what all labels together count for, in true examples of one label


def choose_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The probability from which each label is predicted, so that its F1 is highest.

    The plain optimum fits the luck of a few examples. So each label's F1 curve is smoothed, and
    blended with the mean curve of all labels: the fewer its true examples, the more that decides.
    """
    counts = truth.sum(0)
    if not counts.any():
        return np.full(len(counts), 0.5)
    logits = special.logit(probabilities.astype(np.float64)).clip(_GRID[0] - 1, _GRID[-1] + 1)
    curves = np.stack([_f1_curve(*label) for label in zip(logits.T, truth.T, strict=True)])
    blends = counts[:, None] * curves + _POOLED_WEIGHT * curves[counts > 0].mean(0)
    # Where validation is told apart without a mistake, the middle of the gap is the safest.
    best = (np.flatnonzero(blend >= blend.max() * (1 - 1e-9)) for blend in blends)
    return special.expit(_GRID[[places[len(places) // 2] for places in best]])


def _f1_curve(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    right, predicted = (
        len(own) - np.searchsorted(np.sort(own), _GRID) for own in (logits[truth], logits)
    )
    curve = 2 * right / np.maximum(predicted + truth.sum(), 1)
    blur = _BLUR * logits.std() / (_GRID[1] - _GRID[0])
    return ndimage.gaussian_filter1d(curve, max(blur, 0.1), mode="nearest")
