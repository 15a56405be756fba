"""Layers for the tasks' models. They compute what torch's layers do, some faster on a CPU.

torch draws every value of every mask, which on a CPU can cost as much as the layers do.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.layers.winograd import fast_conv3d

# With AVX-512, torch's own 3-D convolution is the faster one.
_SUITS_WINOGRAD = torch.backends.cpu.get_cpu_capability() != "AVX512"

_WINDOWS = 1 << 19

_MASKS: dict[float, Tensor] = {}  # by rate


def windowed_dropout(values: Tensor, rate: float, inplace: bool) -> Tensor:
    """Drop out with a random window of one long mask. On a CPU, drawing each value is slow."""
    start = int(torch.randint(_WINDOWS, ()))
    window = _long_mask(rate, values.numel() + _WINDOWS)[start:]
    is_dense = values.is_contiguous() or values.movedim(1, -1).is_contiguous()
    strides = values.stride() if is_dense else values.contiguous().stride()
    mask = window.as_strided(values.shape, strides).to(values.dtype)
    return values.mul_(mask) if inplace else values * mask


def _long_mask(rate: float, length: int) -> Tensor:
    """Return a cached mask. A longer one starts with the same values, so results never change."""
    if len(_MASKS.get(rate, ())) < length:
        kept = np.random.default_rng(0).random(length + length // 4, np.float32) >= rate
        _MASKS[rate] = torch.from_numpy(kept * np.float32(1 / (1 - rate)))
    return _MASKS[rate]


def _trains_on_cpu(layer: nn.Module, values: Tensor) -> bool:
    """Check whether the fast paths apply. `torch.compile` cannot trace them."""
    return layer.training and values.is_cpu and not torch.compiler.is_compiling()


class Dropout(nn.Module):
    """Like `nn.Dropout`, with cheaper masks on a CPU."""

    def __init__(self, rate: float, inplace: bool = False) -> None:
        super().__init__()
        self.rate, self.inplace = rate, inplace

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if _trains_on_cpu(self, values):
            return windowed_dropout(values, self.rate, self.inplace)
        return functional.dropout(values, self.rate)


class Conv3d(nn.Conv3d):
    """An `nn.Conv3d` that is three wide and padded by one, and trains faster in fp32 on a CPU."""

    def __init__(self, inputs: int, outputs: int, stride: Any, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, stride, 1, bias=bias)

    def forward(self, values: Tensor) -> Tensor:
        result = None
        is_fp32 = not torch.is_autocast_enabled("cpu")
        if _SUITS_WINOGRAD and _trains_on_cpu(self, values) and is_fp32 and set(self.stride) == {1}:
            result = fast_conv3d(values, self.weight, self.bias)
        return super().forward(values) if result is None else result


def contrast(first: Tensor, second: Tensor, enhanced: bool) -> Tensor:
    """Concatenate two sets of features and, if `enhanced`, their difference and product."""
    return torch.cat(
        [first, second, first - second, first * second] if enhanced else [first, second], 1
    )


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch normalisation over any number of axes.

    An epoch's last batch may hold one value for each channel, which has no variance. Such a
    batch is normalised with the running statistics.
    """

    def _check_input_dim(self, values: Tensor) -> None:
        pass

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or values.numel() > self.num_features:
            return super().forward(values)
        return functional.batch_norm(
            values, self.running_mean, self.running_var, self.weight, self.bias
        )


def convolution(
    axes: int, inputs: int, outputs: int, norm: str, stride: Any = 1, pool: bool = False
) -> nn.Sequential:
    """Build a 2-D or 3-D convolution with kernel size 3, a normalisation and a ReLU."""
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
