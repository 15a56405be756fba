"""Cover a photo with overlapping tiles of one size."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

STEP = 32  # a tile's sides are multiples of it
_LARGEST_TILE = 1024


class Tile(NamedTuple):
    box: list[float]  # left, top, right and bottom, as shares of the photo
    core: list[int]  # the same in the file's own pixels, of the part that it answers for


def _margin(side: int) -> int:
    return min(side // 8, 32)


def planned_tile(shape: np.ndarray) -> list[int]:
    """Choose a tile that holds a photo of this height and width, or an equal part of it."""
    counts = np.ceil(shape / _LARGEST_TILE)
    sides = (shape + 2 * _margin(_LARGEST_TILE) * (counts - 1)) / counts
    return (np.ceil(sides / STEP) * STEP).astype(int).tolist()


def _along(length: float, side: int, own: int) -> Iterator[tuple[float, float, int, int]]:
    """Stretch an axis a little, so that whole tiles cover it and none is padded."""
    stride = side - 2 * (margin := _margin(side))
    count = max(min(round((length - 2 * margin) / stride), own // 2), 1)
    whole = count * stride + 2 * margin
    borders = [0, *(round(own * (n * stride + margin) / whole) for n in range(1, count)), own]
    for n in range(count):
        yield n * stride / whole, (n * stride + side) / whole, borders[n], borders[n + 1]


def tiles(shape: np.ndarray, tile: list[int], own_shape: list[int]) -> Iterator[Tile]:
    """`shape` is the size that the model works at, and `own_shape` that of the file."""
    for down, across in product(*map(_along, shape.tolist(), tile, own_shape)):
        box = [across[0], down[0], across[1], down[1]]
        yield Tile(box, [across[2], down[2], across[3], down[3]])
