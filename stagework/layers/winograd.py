"""Compute 3-D convolutions as 2-D ones, whose weight gradients are faster with AVX2.

Most go by Winograd's F(4, 3) along the first axis (Lavin and Gray, 2016): a tile of four output
slices comes from six 2-D convolutions, where the plain way takes twelve.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_TILE = 4
_LEAST_CHANNELS, _LEAST_VOXELS = 16, 512  # below these the transforms cost more than they save
_OF_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_OUTPUT = torch.tensor(
    [[1.0, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]
)
_OF_WEIGHT = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


class _Transform:
    """A sparse matrix from rows by (example, slice) to rows by (point, tile, example).

    `embedding_bag` applies it in one pass, which skips the zeros.
    """

    def __init__(self, matrix: Tensor, examples: int, slices: int) -> None:
        tiles, span = slices // _TILE, matrix.shape[1]
        point, tile, example, place = (
            matrix[:, None, None].expand(-1, tiles, examples, -1).nonzero().T
        )
        slice_index = _TILE * tile + place + (_TILE - span) // 2
        inside = (slice_index >= 0) & (slice_index < slices)
        rows = torch.stack(
            [(point * tiles + tile) * examples + example, example * slices + slice_index]
        )
        sizes = len(matrix) * tiles * examples, examples * slices
        self._bags = []
        for (targets, sources), size in zip((rows, rows.flip(0)), sizes, strict=True):
            targets, order = targets[inside].sort(stable=True)
            starts = torch.searchsorted(targets, torch.arange(size))
            self._bags.append((sources[inside][order], starts, matrix[point, place][inside][order]))

    def _applied(self, table: Tensor, transposed: bool) -> Tensor:
        sources, starts, weights = self._bags[transposed]
        return functional.embedding_bag(
            sources, table.detach(), starts, mode="sum", per_sample_weights=weights.to(table.dtype)
        )

    def spread(self, values: Tensor) -> tuple[Tensor, ...]:
        return self._applied(values.contiguous(), False).chunk(len(_OF_INPUT))

    def collect(self, points: Sequence[Tensor]) -> Tensor:
        return self._applied(torch.cat(list(points)), True)


_transform = lru_cache(64)(_Transform)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: _Transform, values: Tensor) -> tuple[Tensor, ...]:
        context.transform = transform
        return transform.spread(values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.transform.collect(gradients)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: _Transform, *points: Tensor) -> Tensor:
        context.transform = transform
        return transform.collect(points)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.transform.spread(gradient)


def _by_tiles(values: Tensor, weight: Tensor) -> Tensor:
    """Convolve by Winograd's tiles. Here and below, channels are the last axis."""
    examples, slices, *plane = values.shape
    kernels = torch.tensordot(_OF_WEIGHT, weight, ([1], [1]))
    of_input, of_output = (
        _transform(matrix, examples, slices) for matrix in (_OF_INPUT, _OF_OUTPUT)
    )
    spread = _Spread.apply(of_input, values.reshape(examples * slices, -1))
    points = [
        _over_planes(point.view(-1, *plane), kernel).flatten(1)
        for point, kernel in zip(spread, kernels, strict=True)
    ]
    result: Tensor = _Collect.apply(of_output, *points)
    return result.view(*values.shape[:-1], -1)


def _by_slabs(values: Tensor, weight: Tensor) -> Tensor:
    """Convolve in 2-D, with each slice's two neighbours stacked as more channels."""
    padded = functional.pad(values, (0, 0, 0, 0, 0, 0, 1, 1))
    slabs = torch.cat([padded[:, :-2], values, padded[:, 2:]], -1)
    result = _over_planes(slabs.flatten(0, 1), weight.movedim(1, -2).flatten(-2))
    return result.unflatten(0, values.shape[:2])


def _over_planes(values: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(values.movedim(-1, 1), weight.movedim(-1, 1), padding=1).movedim(1, -1)


def fast_conv3d(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Convolve three wide with stride and padding 1, or return None if torch would be faster."""
    channels, size = values.shape[1], values.shape[2:]
    if channels == 1:
        convolve = _by_slabs
    elif channels >= _LEAST_CHANNELS and size.numel() >= _LEAST_VOXELS and not size[0] % _TILE:
        convolve = _by_tiles
    else:
        return None
    result = convolve(values.movedim(1, -1), weight.movedim(1, -1))
    return (result if bias is None else result + bias).movedim(-1, 1)
