"""3-D convolutions as 2-D ones, whose CPU kernels find weight gradients twice as fast.

Most go by Winograd's F(4, 3) along the first axis (Lavin and Gray, 2016): a tile of four output
slices comes from six 2-D convolutions, where the plain way takes twelve.
"""

from collections.abc import Iterator, Sequence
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


def _tiles(matrix: Tensor, slices: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield the slices that each tile covers, and the matrix's columns for those slices."""
    span = matrix.shape[1]
    for start in range((_TILE - span) // 2, slices + (_TILE - span) // 2, _TILE):
        first, last = max(start, 0), min(start + span, slices)
        yield slice(first, last), matrix[:, first - start : last - start]


def _spread(values: Tensor, matrix: Tensor) -> tuple[Tensor, ...]:
    """Transform (examples, slices, values) into six tensors of (tiles, examples, values)."""
    examples, slices, size = values.shape
    points = values.new_empty(len(matrix), slices // _TILE, examples, size)
    for tile, (reach, columns) in enumerate(_tiles(matrix, slices)):
        place = points[:, tile].transpose(0, 1)
        torch.bmm(columns.expand(examples, -1, -1), values[:, reach], out=place)
    return points.unbind()


def _collect(points: Sequence[Tensor], matrix: Tensor, slices: int) -> Tensor:
    """The transpose of `_spread`."""
    _, examples, size = points[0].shape
    overlaps = matrix.shape[1] > _TILE
    values = (points[0].new_zeros if overlaps else points[0].new_empty)(examples, slices, size)
    for tile, (reach, columns) in enumerate(_tiles(matrix, slices)):
        stacked = torch.stack([point[tile] for point in points], 1)
        values[:, reach].baddbmm_(columns.T.expand(examples, -1, -1), stacked, beta=overlaps)
    return values


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> tuple[Tensor, ...]:
        context.slices = values.shape[1]
        return _spread(values, _OF_INPUT)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _collect(gradients, _OF_INPUT, context.slices)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, slices: int, *points: Tensor) -> Tensor:
        return _collect(points, _OF_OUTPUT, slices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_spread(gradient, _OF_OUTPUT)


def _by_tiles(values: Tensor, weight: Tensor) -> Tensor:
    """Convolve by Winograd's tiles. Here and below, channels are the last axis."""
    examples, slices, *plane = values.shape
    kernels = torch.tensordot(_OF_WEIGHT, weight, ([1], [1]))
    points = [
        _over_planes(point.view(-1, *plane), kernel).reshape(len(point), examples, -1)
        for point, kernel in zip(_Spread.apply(values.flatten(2)), kernels, strict=True)
    ]
    result: Tensor = _Collect.apply(slices, *points)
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
