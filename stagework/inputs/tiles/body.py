"""Batches of tiles as tensors. In training, a patch is cut from each under a random affine map."""

import numpy as np
from torch import Tensor

from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.inputs.augmentation import Warp, random_maps, vary_brightness
from stagework.inputs.body import Batcher
from stagework.inputs.tiles.input import TilesInput
from stagework.store.batching import BatchRng
from stagework.task import Batch

_PATCH = 192
_ON_A_CLASS = 0.5  # the share of patches that are centred on a class, rare or common alike


class TilesBatcher(Batcher[TilesInput]):
    augment = AugmentSettings(scale=0.2, rotation=5, brightness=0.15)

    def __init__(self, input: TilesInput) -> None:
        super().__init__(input)
        self._tile = np.array(input.state.tile)
        self._patch = self._tile.clip(max=_PATCH)
        self.score_batch_size = int(np.clip(2**19 // self._tile.prod(), 1, 16))

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        collated = self.input.collate(chunks, rows, rng)
        if rng is None:
            return self.tensors({name: chunks.send(array) for name, array in collated.items()})
        maps = self._maps(chunks, rows, rng)
        if (frame := collated.get("frame")) is not None:
            within = frame[..., :2] @ (maps * np.append(self._patch, 1) / self._tile[:, None])
            within[..., 2] += frame[..., 2]
            collated["frame"] = within.astype(np.float32)
        batch = self.tensors({name: chunks.send(array) for name, array in collated.items()})
        images = self._warp(chunks, maps).blended(batch["images"])
        return batch | {"images": vary_brightness(images, self.augment, chunks, rng)}

    def tensors(self, collated: Batch) -> Batch:
        batch = dict(collated)
        return {"images": batch.pop("pixels").permute(0, 3, 1, 2) / 255} | batch

    def crop(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, column: str) -> Tensor:
        masks = chunks.take(column, rows)
        if rng:
            masks = self._warp(chunks, self._maps(chunks, rows, rng)).nearest(masks[:, None])[:, 0]
        return masks.long()

    def _maps(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng) -> np.ndarray:
        maps, (chance, which) = (
            random_maps(self.augment, rng, self._patch.tolist()),
            rng.uniform("spot", 2).T,
        )
        spots = chunks.read("spots", rows)
        spot = spots[np.arange(len(rows)), (which * spots.shape[1]).astype(int)]
        anywhere = rng.uniform("centre", 2)
        near = spot + (anywhere - 0.5) * self._patch * 0.8
        centres = np.where(chance[:, None] < _ON_A_CLASS, near, anywhere * self._tile)
        room = (self._tile - self._patch) // 2
        maps[..., 2] += np.rint(centres - self._tile / 2).clip(-room, room)
        return maps

    def _warp(self, chunks: Chunks, maps: np.ndarray) -> Warp:
        return Warp(chunks, maps, self._tile.tolist(), self._patch.tolist(), "border")


BATCHER = TilesBatcher
