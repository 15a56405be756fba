"""Calibrate a classifier's probabilities, and choose thresholds for abstaining."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagework.store.columns import Table
from stagework.targets.classes.thresholds import fit_thresholds, thresholded

_COLDEST, _HOTTEST = 0.02, 50.0
_MOST_VALUES = 2_000_000  # probabilities that a temperature is fitted to; it is fitted often
_ACCURACIES = [*(np.arange(5, 100) / 100), 0.995, 0.999]  # that abstention can be asked for


def fit_calibration(
    probabilities: np.ndarray,
    labels: np.ndarray,
    emphasis: np.ndarray | None = None,
    headline: str | None = None,
) -> dict[str, Any]:
    """Fit on the validation split. `emphasis` is each class's weight in training."""
    step = -(-probabilities.size // _MOST_VALUES)
    sample = probabilities[::step], labels[::step]
    fitted: dict[str, Any] = (
        {"temperature": fit_temperature(*sample)}
        if emphasis is None
        else fit_prior_shift(*sample, emphasis)
    )
    if headline not in (None, "accuracy"):
        calibrated = tempered(sample[0], fitted["temperature"], fitted.get("offsets", ()))
        fitted["thresholds"] = fit_thresholds(calibrated, sample[1])
    columns = calibrated_columns(Table({"probabilities": probabilities}), fitted, False)
    is_right = columns["predicted"] == labels
    return fitted | {"abstention": abstention_thresholds(columns["confidence"], is_right)}


def _logits(probabilities: np.ndarray) -> np.ndarray:
    # Not the smallest subnormal number: training has the processor flush those to zero.
    logits = np.log(probabilities.clip(np.finfo(np.float32).smallest_normal), dtype=np.float64)
    return logits - logits.max(1, keepdims=True)


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits)
    return powers / powers.sum(1, keepdims=True)


def tempered(
    probabilities: np.ndarray, temperature: float, offsets: Sequence[float] = ()
) -> np.ndarray:
    if temperature == 1 and not offsets:
        return probabilities
    logits = _logits(probabilities) / temperature + np.array(offsets or 0)
    return _softmax(logits - logits.max(1, keepdims=True)).astype(np.float32)


def fit_prior_shift(
    probabilities: np.ndarray, labels: np.ndarray, emphasis: np.ndarray
) -> dict[str, Any]:
    """Fit a temperature, and logit offsets that undo the class weighting of training.

    In theory an offset is minus the logarithm of the class's emphasis. A network that overfits
    takes on less of that, so the offsets' strength is fitted too.
    """
    from scipy import optimize, special  # slow to import, and most runs do without them

    logits, shift = _logits(probabilities), np.log(emphasis).mean() - np.log(emphasis)
    rows, share = np.arange(len(labels)), 1 / (len(labels) + 2)
    others = np.where(np.eye(len(shift), dtype=bool)[labels], -np.inf, logits)

    def cost(values: np.ndarray) -> float:
        scores = special.log_softmax(values[0] * logits + values[1] * shift, 1)
        likelihood = (1 - share) * scores[rows, labels] + share * scores[rows, others.argmax(1)]
        return float((values[1] - 1) ** 2 - likelihood.sum())  # few rows stay near the theory

    bounds = [(1 / _HOTTEST, 1 / _COLDEST), (0, 2)]
    sharpness, strength = optimize.minimize(cost, [1, 1], method="L-BFGS-B", bounds=bounds).x
    offsets = (strength * shift).round(3).tolist()
    return {"temperature": float(f"{1 / sharpness:.3g}"), "offsets": offsets}


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Fit the temperature that gives the labels the highest likelihood (Guo et al. 2017).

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
    """Return, for each accuracy, the lowest confidence threshold that reaches it.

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
    """Return the calibrated probabilities, the answer and its confidence.

    Only thresholds change the answer. AUC stays, since `ranking` has the model's own probabilities.
    """
    raw, offsets = predictions["probabilities"], calibration.get("offsets", ())
    probabilities = tempered(raw, calibration.get("temperature", 1), offsets)
    answers = np.asarray(predictions.columns.get("predicted", raw.argmax(1)))
    if "thresholds" in calibration:
        answers = thresholded(probabilities, calibration["thresholds"])
    ranking = np.asarray(predictions.columns.get("ranking", raw))
    return {
        "predicted": answers,
        **({"ranking": ranking} if keep_ranking or offsets else {}),
        "probabilities": probabilities,
        "confidence": probabilities[np.arange(len(answers)), answers],
    }
