"""Features of an image, for the linear baseline."""

import numpy as np

from stagework.inputs.features import Features, dense_features
from stagework.inputs.image.files import to_image
from stagework.store.columns import Table

_LONGEST_SIDE = 32


def make_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """Use the encoder's frozen embeddings if there are any, else the pixels of a small copy."""
    if "embedding" in train:
        about, table = "the encoder's frozen embeddings", train.select("embedding")
        return dense_features(about, table, order, classes, lambda block: block["embedding"])
    table = train.select("pixels")
    return dense_features(
        "the pixels", table, order, classes, lambda block: _small_pixels(block["pixels"])
    )


def _small_pixels(images: np.ndarray) -> np.ndarray:
    if (factor := -(-max(images.shape[1:3]) // _LONGEST_SIDE)) > 1:
        images = np.stack([np.asarray(to_image(image).reduce(factor)) for image in images])
    return images.reshape(len(images), -1).astype(np.float32)
