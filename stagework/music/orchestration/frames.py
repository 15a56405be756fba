"""Unpack frames of notes, and score their probabilities against the true notes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stagework.devices.chunks import Chunks

MEASURES = ("accuracy", "hard_accuracy", "precision", "recall", "f_score", "true_accuracy", "xent")


def _unpacked(packed: Tensor, width: int) -> Tensor:
    if packed.device.type == "cpu":
        return torch.from_numpy(np.unpackbits(packed.numpy(), -1, width).astype(np.float32))
    places = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    return ((packed[..., None] >> places) & 1).flatten(-2)[..., :width].float()


def take_bits(chunks: Chunks, column: str, rows: np.ndarray, width: int) -> Tensor:
    return _unpacked(chunks.take(column, rows), width)


def true_past(
    chunks: Chunks, rows: np.ndarray, frames: int, units: int, known: np.ndarray | None = None
) -> Tensor:
    """The frames before each row, oldest first. Before its piece starts there is silence."""
    lags = np.arange(frames, 0, -1)
    present = lags <= chunks.table["position"][rows, None]
    if known is not None:
        present &= known[:, None]
    packed = chunks.take("ensemble", np.maximum(rows[:, None] - lags, 0))
    return _unpacked(packed.mul_(chunks.send(present[..., None].view(np.uint8))), units)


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
