"""Describe a pretrained image encoder, and embed images with it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagework.inputs.image.input import encoder_pixels
from stagework.pretrained.description import image_preprocessing
from stagework.pretrained.embedders import Embedder, Embeddings, Progress
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table

_BATCH_IMAGES = (2, 64)  # on a CPU, whose caches a larger batch overflows, and elsewhere


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    preprocessing = image_preprocessing(name, source)
    native = max(preprocessing["shape"])
    patch = getattr(network.config, "patch_size", 1)
    size = options["size"] or native
    if not options["size"] and np.median(examples["shape"][:, :2].max(1)) <= native / 4:
        size = native // 2  # enlarging tiny images further would cost four times the work
    if size != native:
        step = patch if isinstance(patch, int) else max(patch)
        preprocessing = scaled_to(preprocessing, max(round(size / step), 1) * step)
    return {"preprocessing": preprocessing, "own_size": native, "pairs": None}


def scaled_to(preprocessing: dict[str, Any], size: int) -> dict[str, Any]:
    """Return the same preprocessing, for a result whose longer side is `size`."""
    factor = size / max(preprocessing["shape"])
    return preprocessing | {
        key: np.rint(np.multiply(preprocessing[key], factor)).astype(int).tolist()
        for key in ("resize", "shape")
    }


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    """Return the smallest batch that the encoder takes, and its number of images."""
    return {"images": torch.zeros(1, 3, *description["preprocessing"]["shape"])}, 1


class ImageEmbedder(Embedder):
    columns = ("pixels", "shape")

    def usual_units(self, examples: Table) -> float:
        return 1

    def embed(self, block: Table, progress: Progress) -> Embeddings:
        def embed(rows: np.ndarray) -> Tensor:
            pixels = encoder_pixels(block.take(rows), self.description["preprocessing"])
            return self.encoder({"images": self.send(pixels).permute(0, 3, 1, 2) / 255})[0]

        order = batches_in_order(np.arange(len(block)), None, _BATCH_IMAGES[self.is_accelerated])
        vectors = self.in_batches(embed, order, progress)
        return {"embedding": vectors.numpy(), "units": np.ones(len(block), np.int64)}

    def first_notes(self, examples: Table) -> list[str]:
        native = self.description["own_size"]
        height, width = self.description["preprocessing"]["shape"]
        if max(height, width) == native:
            return []
        return [
            f"The encoder sees {width} x {height} pixels, where its own size is {native} "
            "(tasks.images.normalise.size)."
        ]


EMBEDDER = ImageEmbedder
