"""The numbers' part of a model: a piecewise-linear embedding of each (Gorishniy et al. 2022)."""

import torch
from torch import Tensor, nn

from stagework.inputs.body import Batcher
from stagework.inputs.number.input import BLANK, RANK, SCORE

_BINS, _WIDTH = 32, 8


def piecewise(numbers: Tensor, bins: int) -> Tensor:
    """Encode each number as its score, its flag, and how far it has filled each bin of ranks."""
    filled = (numbers[..., RANK, None] * bins - torch.arange(bins, device=numbers.device)).clamp(
        0, 1
    )
    return torch.cat([numbers[..., SCORE, None], numbers[..., BLANK, None], filled], -1)


class NumberEmbeddings(nn.Module):
    """Embeds all of a table's numbers at once, which is much faster than a body for each."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.width = count * _WIDTH
        weight = torch.zeros(count, 2 + _BINS, _WIDTH)  # the bins start without any effect
        weight[:, :2] = torch.randn(count, 2, _WIDTH) / 2
        self.weight = nn.Parameter(weight)

    def forward(self, numbers: Tensor) -> Tensor:
        encoded = piecewise(numbers, _BINS).transpose(0, 1)
        return (encoded @ self.weight).transpose(0, 1).flatten(1)


BATCHER = Batcher
