"""Layers that several tasks share."""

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
