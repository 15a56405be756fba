"""Cut boxes from a scan, and predict a whole scan by a sliding window, without torch."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from stagework.store.columns import Table


def volume(table: Table, column: str, row: int) -> np.ndarray:
    """Return a scan as a view, shaped (channels, x, y, z). Only what is cut from it gets read."""
    return table[column][row].reshape(-1, *table["shape"][row])


def cut(
    values: np.ndarray, start: Sequence[int] | np.ndarray, size: Sequence[int] | np.ndarray
) -> np.ndarray:
    """Cut a box from the last three axes, with zeros where it reaches outside."""
    box = np.zeros((len(values), *size), values.dtype)
    first, last = np.maximum(start, 0), np.minimum(np.add(start, size), values.shape[1:])
    box[:, *map(slice, first - start, last - start)] = values[:, *map(slice, first, last)]
    return box


def _starts(length: int, window: int) -> list[int]:
    if length <= window:
        return [(length - window) // 2]
    count = -(-2 * (length - window) // window) + 1  # neighbours overlap by half or more
    return np.rint(np.linspace(0, length - window, count)).astype(int).tolist()


def slide(
    predict: Callable[[np.ndarray], np.ndarray], voxels: np.ndarray, window: Sequence[int]
) -> np.ndarray:
    """Classify each voxel by a sliding window, whose probabilities count most at its centre.

    Probabilities are held for one slab of windows at a time, never for the whole scan.
    """
    shape = voxels.shape[1:]
    starts = [_starts(length, size) for length, size in zip(shape, window, strict=True)]
    corner, padded = [along[0] for along in starts], np.maximum(shape, window)
    x, y, z = (np.hanning(size + 2)[1:-1].astype(np.float32) + 0.01 for size in window)
    weight = x[:, None, None] * y[:, None] * z
    classes = np.empty(padded, np.uint8)
    slab = None
    for here, following in zip(starts[0], [*starts[0][1:], None], strict=True):
        for j, k in product(starts[1], starts[2]):
            probabilities = predict(cut(voxels, (here, j, k), window)) * weight
            if slab is None:
                slab = np.zeros((len(probabilities), window[0], *padded[1:]), np.float32)
            j, k = j - corner[1], k - corner[2]
            slab[:, :, j : j + window[1], k : k + window[2]] += probabilities
        assert slab is not None
        done = window[0] if following is None else following - here
        classes[here - corner[0] :][:done] = slab[:, :done].argmax(0)
        slab[:, :done] = 0
        slab = np.roll(slab, -done, 1)
    return cut(classes[None], np.negative(corner), shape)[0]
