"""Layers that several tasks share."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.engine.convolutions import Conv3d

_WINDOWS = 1 << 19
_MASKS: dict[float, Tensor] = {}  # by rate


class Dropout(nn.Module):
    """Dropout whose CPU mask is a random window on one long mask, drawn once.

    torch draws every value of every mask, which on a CPU can cost as much as the layers do.
    """

    def __init__(self, rate: float, inplace: bool = False) -> None:
        super().__init__()
        self.rate, self.inplace = rate, inplace

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if values.device.type != "cpu" or torch.compiler.is_compiling():
            return functional.dropout(values, self.rate)
        start = int(torch.randint(_WINDOWS, ()))
        window = _long_mask(self.rate, values.numel() + _WINDOWS)[start:]
        is_dense = values.is_contiguous() or values.movedim(1, -1).is_contiguous()
        strides = values.stride() if is_dense else values.contiguous().stride()
        mask = window.as_strided(values.shape, strides).to(values.dtype)
        return values.mul_(mask) if self.inplace else values * mask


def _long_mask(rate: float, length: int) -> Tensor:
    """A longer one begins with the same values, so what ran before changes nothing."""
    if len(_MASKS.get(rate, ())) < length:
        kept = np.random.default_rng(0).random(length + length // 4, np.float32) >= rate
        _MASKS[rate] = torch.from_numpy(kept * np.float32(1 / (1 - rate)))
    return _MASKS[rate]


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Over any number of axes. An epoch's last batch may hold a single value for each channel,
    which has no deviation, so that one takes the running statistics."""

    def _check_input_dim(self, values: Tensor) -> None:
        pass

    def forward(self, values: Tensor) -> Tensor:
        if values.numel() > self.num_features:
            return super().forward(values)
        return functional.batch_norm(
            values, self.running_mean, self.running_var, self.weight, self.bias
        )


def convolution(
    axes: int, inputs: int, outputs: int, norm: str, stride: int = 1, pool: bool = False
) -> nn.Sequential:
    """A convolution three wide over two or three axes, normalised and rectified."""
    bias = norm == "none"
    layers = nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)
        if axes == 2
        else Conv3d(inputs, outputs, stride, bias)
    )
    if pool:  # first, so that the other layers have a fraction of the work
        layers.append((nn.MaxPool2d if axes == 2 else nn.MaxPool3d)(2, ceil_mode=True))
    if norm != "none":
        layers.append(
            BatchNorm(outputs) if norm == "batch" else nn.GroupNorm(math.gcd(outputs, 4), outputs)
        )
    return layers.append(nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, values: Tensor) -> Tensor:
        return values + self.branch(values)
