"""Fit decision thresholds for macro F1, so that rare classes get predicted.

The answer is the class whose probability is highest relative to its threshold. The thresholds add
up to 1, so with two classes each is the usual cut-off.
"""

import numpy as np

_POWERS = np.linspace(-0.25, 1.25, 61)  # 0 picks the likeliest class, and 1 undoes the imbalance
_BLUR = 0.05  # the standard deviation, in powers, over which the scores are smoothed


def thresholded(probabilities: np.ndarray, thresholds: list[float] | np.ndarray) -> np.ndarray:
    return np.asarray((probabilities / np.asarray(thresholds, np.float32)).argmax(1))


def fit_thresholds(probabilities: np.ndarray, labels: np.ndarray) -> list[float]:
    """Choose thresholds in proportion to a power of the classes' shares.

    A few held-out examples would give a noisy optimum. So there is only this one parameter, and
    half of each label is replaced by the calibrated probabilities.
    """
    rows, classes = np.arange(len(labels)), probabilities.shape[1]
    shares = np.bincount(labels, minlength=classes) + 0.5
    truth = probabilities.astype(np.float64) / 2
    truth[rows, labels] += 0.5
    true = truth.sum(0)

    def macro_f1(thresholds: np.ndarray) -> float:
        answers = thresholded(probabilities, thresholds)
        right = np.bincount(answers, truth[rows, answers], classes)
        return float(np.mean(2 * right / (true + np.bincount(answers, None, classes) + 1e-12)))

    candidates = shares ** _POWERS[:, None]
    candidates /= candidates.sum(1, keepdims=True)
    kernel = np.exp(-(((_POWERS[:, None] - _POWERS) / _BLUR) ** 2) / 2)
    scores = kernel @ np.array(list(map(macro_f1, candidates))) / kernel.sum(1)
    tied = np.flatnonzero(scores >= scores.max() - 1e-9)
    return [float(f"{value:.4g}") for value in candidates[tied[np.abs(_POWERS[tied]).argmin()]]]
