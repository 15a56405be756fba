"""Images resized and cropped as an encoder expects them."""

from typing import Any

import numpy as np

from stagework.inputs.image.files import to_image
from stagework.store.columns import Table


def scaled_to(preprocessing: dict[str, Any], size: int) -> dict[str, Any]:
    """The same preprocessing, for a result whose longer side is `size`."""
    factor = size / max(preprocessing["shape"])
    return preprocessing | {
        key: np.rint(np.multiply(preprocessing[key], factor)).astype(int).tolist()
        for key in ("resize", "shape")
    }


def encoder_pixels(block: Table, preprocessing: dict[str, Any]) -> np.ndarray:
    """RGB bytes, shaped (images, height, width, 3)."""
    (height, width), resize = preprocessing["shape"], preprocessing["resize"]
    fitted = np.empty((len(block), height, width, 3), np.uint8)
    for result, pixels, shape in zip(fitted, block["pixels"], block["shape"], strict=True):
        own = shape[:2].tolist()
        tall, wide = resize if isinstance(resize, list) else (resize * n // min(own) for n in own)
        left, top = (wide - width) // 2, (tall - height) // 2
        image = to_image(pixels.reshape(shape)).resize((wide, tall), preprocessing["resample"])
        result[:] = np.atleast_3d(np.asarray(image.crop((left, top, left + width, top + height))))
    return fitted
