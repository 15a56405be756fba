"""Dropout whose mask is a random window on one long mask, which is drawn once.

torch draws every value of every mask, which on a CPU can cost as much as the layers do.
"""

import numpy as np
import torch
from torch import Tensor

_WINDOWS = 1 << 19

_MASKS: dict[float, Tensor] = {}  # by rate


def windowed_dropout(values: Tensor, rate: float, inplace: bool) -> Tensor:
    start = int(torch.randint(_WINDOWS, ()))
    window = _long_mask(rate, values.numel() + _WINDOWS)[start:]
    is_dense = values.is_contiguous() or values.movedim(1, -1).is_contiguous()
    strides = values.stride() if is_dense else values.contiguous().stride()
    mask = window.as_strided(values.shape, strides).to(values.dtype)
    return values.mul_(mask) if inplace else values * mask


def _long_mask(rate: float, length: int) -> Tensor:
    """A longer mask begins with the same values, so earlier calls change no result."""
    if len(_MASKS.get(rate, ())) < length:
        kept = np.random.default_rng(0).random(length + length // 4, np.float32) >= rate
        _MASKS[rate] = torch.from_numpy(kept * np.float32(1 / (1 - rate)))
    return _MASKS[rate]
