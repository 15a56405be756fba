"""How the probabilities of a frame's notes agree with the true notes."""

import torch
from torch import Tensor
from torch.nn import functional

MEASURES = ("accuracy", "hard_accuracy", "precision", "recall", "f_score", "true_accuracy", "xent")


def _ratio(part: Tensor, whole: Tensor, if_empty: float) -> Tensor:
    return torch.where(whole > 0, part / whole.clamp(min=1e-12), if_empty)


def frame_accuracy(probabilities: Tensor, target: Tensor, sounding: Tensor) -> Tensor:
    """TP / (TP + FP + FN). `sounding` counts the true notes, with or without a unit."""
    right = (probabilities * target).sum(1)
    return _ratio(right, probabilities.sum(1) + sounding - right, 1.0)


def frame_measures(probabilities: Tensor, target: Tensor, sounding: Tensor) -> dict[str, Tensor]:
    right, predicted = (probabilities * target).sum(1), probabilities.sum(1)
    wrong = predicted + target.sum(1) - 2 * right
    certain = probabilities.clamp(1e-7, 1 - 1e-7)
    return {
        "accuracy": frame_accuracy(probabilities, target, sounding),
        "hard_accuracy": frame_accuracy((probabilities >= 0.5).float(), target, sounding),
        "precision": _ratio(right, predicted, 0.0),
        "recall": _ratio(right, sounding, 0.0),
        "f_score": _ratio(2 * right, predicted + sounding, 0.0),
        "true_accuracy": 1 - wrong / target.shape[1],
        "xent": functional.binary_cross_entropy(certain, target, reduction="none").mean(1),
    }
