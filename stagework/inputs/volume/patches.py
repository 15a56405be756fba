"""Patches of scans, cut under random affine maps in training."""

import numpy as np
from torch import Tensor

from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.inputs.augmentation import Warp, random_maps, vary_brightness
from stagework.inputs.volume.boxes import cut, volume
from stagework.store.batching import BatchRng

_MARGIN = 1.25  # a patch is cut this much larger, so that turning it brings in real voxels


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
