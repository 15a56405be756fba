"""Parts of scans: patches for training, and a sliding window for whole predictions."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from stagework.config.train import AugmentSettings
from stagework.runtime.augmentation import Warp, random_maps, vary_brightness
from stagework.runtime.batching import BatchRng
from stagework.runtime.chunks import Chunks
from stagework.store.columns import Table

_MARGIN = 1.25  # a patch is cut this much larger, so that turning it brings in real voxels


def volume(table: Table, column: str, row: int) -> np.ndarray:
    """A view of the file, shaped (channels, x, y, z). Only what is cut from it gets read."""
    return table[column][row].reshape(-1, *table["shape"][row])


def cut(
    values: np.ndarray, start: Sequence[int] | np.ndarray, size: Sequence[int] | np.ndarray
) -> np.ndarray:
    """A box of the last three axes, with zeros where it reaches outside."""
    box = np.zeros((len(values), *size), values.dtype)
    first, last = np.maximum(start, 0), np.minimum(np.add(start, size), values.shape[1:])
    box[:, *map(slice, first - start, last - start)] = values[:, *map(slice, first, last)]
    return box


class Patches:
    """One patch of each row's scan. In training, each is cut under a random affine map."""

    def __init__(
        self,
        chunks: Chunks,
        rows: np.ndarray,
        centres: np.ndarray,
        size: np.ndarray,
        augment: AugmentSettings,
        rng: BatchRng | None,
    ) -> None:
        self._chunks, self._rows, self._augment, self._rng = chunks, rows, augment, rng
        self._box, self._warp = size, None
        if rng:
            self._box = size + 2 * np.ceil(size * (_MARGIN - 1) / 2).astype(int)
            maps = random_maps(augment, rng, size.tolist())
            self._warp = Warp(chunks, maps, self._box.tolist(), size.tolist(), "zeros")
        self._starts = centres - self._box // 2

    def _cut(self, column: str) -> Tensor:
        boxes = []
        for row, start in zip(self._rows, self._starts, strict=True):
            boxes.append(cut(volume(self._chunks.table, column, row), start, self._box))
            self._chunks.keep_budget()
        return self._chunks.send(np.stack(boxes))

    def intensities(self, column: str) -> Tensor:
        boxes = self._cut(column)
        if not (self._warp and self._rng):
            return boxes.float()
        return vary_brightness(self._warp.blended(boxes), self._augment, self._chunks, self._rng)

    def labels(self, column: str) -> Tensor:
        """The same patches of a column that holds a label for each voxel."""
        boxes = self._cut(column)
        return (self._warp.nearest(boxes) if self._warp else boxes)[:, 0].long()


def _starts(length: int, window: int) -> list[int]:
    if length <= window:
        return [(length - window) // 2]
    count = -(-2 * (length - window) // window) + 1  # neighbours overlap by half or more
    return np.rint(np.linspace(0, length - window, count)).astype(int).tolist()


def slide(
    predict: Callable[[np.ndarray], Tensor], voxels: np.ndarray, window: Sequence[int]
) -> np.ndarray:
    """Classify each voxel by a sliding window, whose probabilities count most at its centre.

    Probabilities are held for one slab of windows at a time, never for the whole scan.
    """
    shape = voxels.shape[1:]
    starts = [_starts(length, size) for length, size in zip(shape, window, strict=True)]
    corner, padded = [along[0] for along in starts], np.maximum(shape, window)
    x, y, z = (torch.hann_window(size + 2, periodic=False)[1:-1] + 0.01 for size in window)
    weight = x[:, None, None] * y[:, None] * z
    classes = np.empty(padded, np.uint8)
    slab = None
    for here, following in zip(starts[0], [*starts[0][1:], None], strict=True):
        for j, k in product(starts[1], starts[2]):
            probabilities = predict(cut(voxels, (here, j, k), window)).cpu() * weight
            if slab is None:
                slab = torch.zeros(len(probabilities), window[0], *padded[1:])
            j, k = j - corner[1], k - corner[2]
            slab[:, :, j : j + window[1], k : k + window[2]] += probabilities
        assert slab is not None
        done = window[0] if following is None else following - here
        classes[here - corner[0] :][:done] = slab[:, :done].max(0).indices.numpy()
        slab[:, :done] = 0
        slab = slab.roll(-done, 1)
    return cut(classes[None], np.negative(corner), shape)[0]
