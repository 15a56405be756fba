"""Batches of scans as tensors. In training, each patch is cut under a random affine map."""

import numpy as np
from torch import Tensor

from stagework.devices.chunks import Chunks
from stagework.inputs.augmentation import Warp, random_maps, vary_brightness
from stagework.inputs.body import Batcher
from stagework.inputs.volume.input import VolumeInput
from stagework.store.batching import BatchRng
from stagework.task import Batch


class VolumeBatcher(Batcher[VolumeInput]):
    score_batch_size = 8

    def __init__(self, input: VolumeInput) -> None:
        super().__init__(input)
        self.free_axes = (0, 2, 3, 4) if input.per_position else (0,)

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        voxels = super().batch(chunks, rows, rng)["voxels"]
        if rng:
            voxels = self._warp(chunks, rng).blended(voxels)
            voxels = vary_brightness(voxels, self.augment, chunks, rng)
        return {"voxels": voxels}

    def crop(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, column: str) -> Tensor:
        """Cut the same patches from a column that holds a label for each voxel."""
        boxes = chunks.send(self.input.boxes(chunks, column, rows, rng))
        return (self._warp(chunks, rng).nearest(boxes) if rng else boxes)[:, 0].long()

    def _warp(self, chunks: Chunks, rng: BatchRng) -> Warp:
        box, patch = self.input.training_box.tolist(), self.input.patch.tolist()
        return Warp(chunks, random_maps(self.augment, rng, patch), box, patch, "zeros")


BATCHER = VolumeBatcher
