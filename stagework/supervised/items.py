"""Write a `Dataset`'s images and scans as files."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import to_image
from stagework.inputs.volume.scans import write_nifti
from stagework.sources.datasets import Item, entry, table_row


def write_image_item(item: Item, start: Path) -> dict[str, Any]:
    return table_row(item, write_image(entry(item, "image", "img"), start))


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


def write_scan_item(item: Item, start: Path) -> dict[str, Any]:
    voxels = np.asarray(entry(item, "image", "volume"), np.float32)
    if voxels.ndim not in (3, 4):
        raise Unreadable(f"its shape {list(voxels.shape)} is not (channels, x, y, z) or (x, y, z)")
    affine = np.diag([*item.pop("spacing", (1, 1, 1)), 1.0])
    file = start.with_suffix(".nii.gz")
    write_nifti(file, np.moveaxis(voxels, 0, 3) if voxels.ndim == 4 else voxels, affine)
    truth: Any = item.get("mask", item.get("label", ""))
    if np.ndim(truth) < 3:
        return table_row(item, file)
    mask = np.asarray(truth, np.float32)
    mask = mask[0] if mask.ndim == 4 and len(mask) == 1 else mask
    write_nifti(start.with_name(f"{start.name}_mask.nii.gz"), mask, affine)
    return table_row({"group": item["group"]}, file) if "group" in item else {}
