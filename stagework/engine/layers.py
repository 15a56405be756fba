"""Layers that several tasks share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dropout(nn.Module):
    """Dropout whose CPU masks come from random bytes, which is several times faster than torch's.

    The rate is rounded to a multiple of 1/256, on every device.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = min(round(rate * 256), 255)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.threshold:
            return values
        if values.device.type != "cpu" or torch.compiler.is_compiling():
            return functional.dropout(values, self.threshold / 256)
        words = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        noise = words.view(torch.uint8)[: values.numel()].view(values.shape)
        # Clamping is vectorised where comparing into a bool is not.
        kept = noise.clamp_(self.threshold - 1, self.threshold).sub_(self.threshold - 1)
        return values * kept.to(values.dtype).mul_(256 / (256 - self.threshold))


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
    kind = nn.Conv2d if axes == 2 else nn.Conv3d
    layers = nn.Sequential(kind(inputs, outputs, 3, stride, 1, bias=norm == "none"))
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
