"""Save an image from Python as a file."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import to_image


def write_image(image: Any, start: Path) -> Path:
    """Save a PIL image or an array without loss. `start` lacks only the ending."""
    is_array = not isinstance(image, Image.Image)
    image = _as_image(np.asarray(image)) if is_array else ImageOps.exif_transpose(image)
    file = start.with_suffix(".tif" if image.mode in ("F", "I", "CMYK", "YCbCr") else ".png")
    file.parent.mkdir(exist_ok=True)
    image.save(file, compress_level=1)
    return file


def _as_image(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim not in (2, 3) or (pixels := np.atleast_3d(pixels)).shape[2] not in (1, 3):
        raise Unreadable(f"its shape {list(pixels.shape)} is not that of a grey or an RGB image")
    white = 1 if pixels.dtype.kind in "fb" else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise Unreadable(
            f"its values are not from 0 to {white}. Leave out any normalising transform, since "
            "the normalise stage does that"
        )
    return to_image(np.rint(pixels * (255 / white)).astype(np.uint8))
