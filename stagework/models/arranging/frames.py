"""Frames of notes, which the chunks hold as packed bits."""

import numpy as np
import torch
from torch import Tensor

from stagework.runtime.chunks import Chunks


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
