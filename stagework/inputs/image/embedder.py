"""Describe a pretrained image encoder, and embed images with it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stagework.core.errors import StageworkError
from stagework.inputs.image.input import encoder_pixels, pixel_columns
from stagework.pretrained.cache import Embeddings
from stagework.pretrained.description import image_preprocessing
from stagework.pretrained.embedders import Embedder, Progress
from stagework.pretrained.network import LOCAL, loading
from stagework.store.columns import Table

_LARGEST_GAP = 0.01
_BATCH_IMAGES = (2, 64)  # on a CPU, whose caches a larger batch overflows, and elsewhere


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    preprocessing = image_preprocessing(name, source)
    _check_preprocessing(name, source, preprocessing)
    native = max(preprocessing["shape"])
    patch = getattr(network.config, "patch_size", 1)
    size = options["size"] or native
    if not options["size"] and np.median(examples["shape"][:, :2].max(1)) <= native / 4:
        size = native // 2  # enlarging tiny images further would cost four times the work
    if size != native:
        step = patch if isinstance(patch, int) else max(patch)
        preprocessing = scaled_to(preprocessing, max(round(size / step), 1) * step)
    more = {"own_size": native, "pairs": None, "middle_layer": options["middle_layer"]}
    return {"preprocessing": preprocessing, **more}


def _check_preprocessing(name: str, source: Path, preprocessing: dict[str, Any]) -> None:
    """Raise unless our preprocessing of an image gives what the encoder's own processor gives."""
    pixels = (
        np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8).repeat(9, 0).repeat(9, 1)
    )
    with loading(name):
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(source, backend="pil", **LOCAL)
        theirs = np.asarray(processor(Image.fromarray(pixels))["pixel_values"][0])
    ours = encoder_pixels(Table(pixel_columns([pixels])), preprocessing)[0] / 255
    ours = np.moveaxis((ours - preprocessing["mean"]) / preprocessing["deviation"], 2, 0)
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=_LARGEST_GAP):
        raise StageworkError(
            f"encoder: {name} prepares images in a way that stagework cannot repeat "
            f"({type(processor).__name__}), so it would get wrong pixels. Choose another encoder."
        )


def scaled_to(preprocessing: dict[str, Any], size: int) -> dict[str, Any]:
    """Return the same preprocessing, for a result whose longer side is `size`."""
    factor = size / max(preprocessing["shape"])
    return preprocessing | {
        key: np.rint(np.multiply(preprocessing[key], factor)).astype(int).tolist()
        for key in ("resize", "shape")
    }


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    """Return the smallest batch that the encoder takes, and its number of images."""
    shape = 1, 3, *description["preprocessing"]["shape"]
    return {"images": torch.linspace(0, 1, math.prod(shape)).view(shape)}, 1


class ImageEmbedder(Embedder):
    columns = ("pixels", "shape")

    def rough_units(self, examples: Table) -> np.ndarray:
        return np.ones(len(examples))

    def embed(self, block: Table, progress: Progress) -> Embeddings:
        preprocessing = self.description["preprocessing"]
        vectors = self.in_batches(
            lambda rows: {"pixels": encoder_pixels(block.take(rows), preprocessing)},
            lambda batch: self.encoder({"images": batch["pixels"].permute(0, 3, 1, 2) / 255})[0],
            [(np.arange(len(block)), _BATCH_IMAGES[self.is_accelerated])],
            progress,
        )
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
