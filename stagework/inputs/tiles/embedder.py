"""Describe a pretrained image encoder for masks, and cache its view of each whole photo."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagework.core.errors import StageworkError
from stagework.inputs.image.embedder import ImageEmbedder
from stagework.inputs.image.files import to_image
from stagework.inputs.tiles.input import whole_view
from stagework.pretrained.cache import Embeddings
from stagework.pretrained.description import image_preprocessing
from stagework.pretrained.embedders import Progress
from stagework.store.columns import Table

_PATCH = 16  # pixels of the photo, unless that gives too few or too many patches
_MOST_PATCHES = 700
_OF_CONVOLUTIONS = 32  # pixels that such an encoder shrinks to one
_BATCH_PHOTOS = (1, 32)  # on a CPU, and elsewhere


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    config, preprocessing = network.config, image_preprocessing(name, source)
    is_plain = hasattr(config, "patch_size") and not hasattr(config, "depths")
    if not (is_plain or hasattr(config, "hidden_sizes")):
        raise StageworkError(
            f"encoder: {name} has no plain grid of patches, which masks need. Choose a vision "
            "transformer such as DINOv2, or a convolutional network."
        )
    step = config.patch_size if is_plain else _OF_CONVOLUTIONS
    usual = np.median(examples["shape"][:, :2], 0)
    fewest = np.prod(preprocessing["shape"]) / step**2
    most = _MOST_PATCHES if is_plain else _MOST_PATCHES / 2
    patches = min(max(usual.prod() / _PATCH**2, fewest), most)
    grid = np.rint(usual * np.sqrt(patches / usual.prod())).clip(1).astype(int)
    return {
        "preprocessing": preprocessing | {"shape": (grid * step).tolist()},
        "grid": grid.tolist(),
        "width": config.hidden_size if is_plain else config.hidden_sizes[-1],
        "pairs": None,
    }


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    shape = 1, *description["preprocessing"]["shape"], 3
    return {"photo": torch.arange(int(np.prod(shape))).view(shape) % 256}, 1


class PatchEmbedder(ImageEmbedder):
    def embed(self, block: Table, progress: Progress) -> Embeddings:
        def prepare(rows: np.ndarray) -> dict[str, np.ndarray]:
            images = (to_image(block["pixels"][row].reshape(block["shape"][row])) for row in rows)
            return {"photo": np.stack([whole_view(image, self.description) for image in images])}

        group = np.arange(len(block)), _BATCH_PHOTOS[self.is_accelerated]
        vectors = self.in_batches(
            prepare, lambda batch: self.encoder(batch)[0].half(), [group], progress
        )
        return {"embedding": vectors.numpy(), "units": np.ones(len(block), np.int64)}

    def first_notes(self, examples: Table) -> list[str]:
        height, width = self.description["grid"]
        return [f"The encoder sees each whole photo as {width} x {height} patches."]


EMBEDDER = PatchEmbedder
