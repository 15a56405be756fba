"""Making a classifier's confidence mean what it says, and knowing when to abstain."""

from typing import Any

import numpy as np

from stagework.store.columns import Table

_COLDEST, _HOTTEST = 0.02, 50.0
_MOST_VALUES = 2_000_000  # probabilities that a temperature is fitted to; it is fitted often
_ACCURACIES = [*(np.arange(5, 100) / 100), 0.995, 0.999]  # that abstention can be asked for


def fit_calibration(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """From the validation split."""
    step = -(-probabilities.size // _MOST_VALUES)
    temperature = fit_temperature(probabilities[::step], labels[::step])
    confidence = tempered(probabilities, temperature).max(1)
    thresholds = abstention_thresholds(confidence, probabilities.argmax(1) == labels)
    return {"temperature": temperature, "abstention": thresholds}


def _logits(probabilities: np.ndarray) -> np.ndarray:
    # Not the smallest subnormal number: training has the processor flush those to zero.
    logits = np.log(probabilities.clip(np.finfo(np.float32).smallest_normal), dtype=np.float64)
    return logits - logits.max(1, keepdims=True)


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits)
    return powers / powers.sum(1, keepdims=True)


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    if temperature == 1:
        return probabilities
    return _softmax(_logits(probabilities) / temperature).astype(np.float32)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature that gives the labels the highest likelihood (Guo et al. 2017).

    As in Platt's scaling, 1 / (n + 2) of each label goes to its best rival. Otherwise a split
    without a mistake would ask for certainty.
    """
    logits, rows = _logits(probabilities), np.arange(len(labels))
    if not logits.any():
        return 1.0
    rivals = logits.copy()
    rivals[rows, labels] = -np.inf
    wanted = np.average([logits[rows, labels], rivals.max(1)], 0, [len(labels) + 1, 1]).mean()
    # At the optimum the expected logit is the labels' own, and it falls as the temperature rises.
    low, high = _COLDEST, _HOTTEST
    while high / low > 1.0005:
        middle = (low * high) ** 0.5
        expected = np.vdot(_softmax(logits / middle), logits) / len(labels)
        low, high = (middle, high) if expected > wanted else (low, middle)
    return float(f"{low:.3g}")


def abstention_thresholds(confidence: np.ndarray, is_right: np.ndarray) -> dict[str, float]:
    """For each accuracy, the least confidence from which the answers reach it.

    One mistake is added to every count, so that a few lucky answers promise little. An accuracy
    is left out if a higher one has the same threshold, or if none reaches it.
    """
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order]
    reached = is_right[order].cumsum() / np.arange(2, len(order) + 2)
    reached[:-1][ranked[:-1] == ranked[1:]] = 0  # a threshold cannot part equal answers
    highest = {}
    for accuracy in _ACCURACIES:
        if len(places := np.flatnonzero(reached >= accuracy)):
            highest[places[-1]] = accuracy
    # Halfway to the next answer, so that rounding cannot lose the last one.
    cuts = np.append((ranked[:-1].astype(np.float64) + ranked[1:]) / 2, 0)
    return {f"{accuracy:g}": float(cuts[place]) for place, accuracy in highest.items()}


def calibrated_columns(
    predictions: Table, calibration: dict[str, Any], keep_ranking: bool
) -> dict[str, np.ndarray]:
    """The calibrated probabilities, the answer and its confidence.

    `ranking` keeps the model's own probabilities, so that AUC does not depend on the temperature.
    """
    own = predictions["probabilities"]
    probabilities = tempered(own, calibration.get("temperature", 1))
    once = {"predicted": own.argmax(1), **({"ranking": own} if keep_ranking else {})}
    return {
        **{name: predictions.columns.get(name, column) for name, column in once.items()},
        "probabilities": probabilities,
        "confidence": probabilities.max(1),
    }
