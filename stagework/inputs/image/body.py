"""Batches of images as tensors, augmented in training."""

from itertools import pairwise

import numpy as np
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.inputs.augmentation import Warp, random_maps, vary_brightness
from stagework.inputs.body import Batcher, Body
from stagework.inputs.image.input import ImageInput
from stagework.store.batching import BatchRng
from stagework.task import Batch


class ImageBatcher(Batcher[ImageInput]):
    def __init__(self, input: ImageInput) -> None:
        super().__init__(input)
        self.score_batch_size = 16 if input.state.encoder else 256

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, view: int = 0) -> Batch:
        """Gather a batch. Each `view` is augmented with different random numbers."""
        images = super().batch(chunks, rows, rng)["images"]
        if rng:
            size = images.shape[2:]
            maps = random_maps(self.augment, rng, size, view)
            images = Warp(chunks, maps, size, size, "border").blended(images)
            images = vary_brightness(images, self.augment, chunks, rng, view)
        return {"images": images}

    def tensors(self, collated: Batch) -> Batch:
        return {"images": collated["pixels"].permute(0, 3, 1, 2) / 255}


class SmallConvNet(Body):
    """A photo's network in a table's model, where there is no pretrained encoder."""

    width = 32

    def __init__(self, input: ImageInput) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in pairwise([input.state.shape[2], 16, self.width, self.width]):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, batch: Batch) -> Tensor:
        return self.layers(4 * batch["images"] - 2).mean((2, 3))


BATCHER = ImageBatcher
BODY = SmallConvNet
