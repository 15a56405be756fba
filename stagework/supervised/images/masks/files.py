"""Decode a mask file to its values, survey them, and lay a mask over its photo."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from scipy import ndimage

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import Decoded, opened, to_image
from stagework.targets.image_masks.legend import COLOURED, colour_value

_MOST_VALUES = 4096  # that a survey keeps, the commonest
_SIDE = 32


def read_values(path: Path, max_pixels: int, by_index: bool) -> np.ndarray:
    """Return each pixel's grey, palette index or colour. Transparent pixels are 0."""
    with opened(path, max_pixels) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode in ("L", "F") or image.mode[0] == "I" or (image.mode == "P" and by_index):
            values = np.nan_to_num(np.asarray(image))
            if image.mode == "F" and (values % 1).any():
                raise Unreadable("its mask holds fractions, and not classes")
            return values.astype(np.int32).clip(0, COLOURED - 1)
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), 2, 0)
    is_grey = (red == green) & (red == blue)
    values = np.where(is_grey, red, COLOURED | red << 16 | green << 8 | blue)
    if alpha.min() < 128 and not values[alpha >= 128].any():  # drawn in black on nothing
        return np.where(alpha < 128, 0, 255)
    return np.where(alpha < np.maximum(alpha.max() // 2, 1), 0, values)


class Surveyed(NamedTuple):
    counts: dict[int, int]  # of each value's pixels
    solid: set[int]  # the values that fill an area somewhere, unlike those of a smooth edge
    are_whole: bool  # whether nearly each value but 0 is one connected object
    palette: dict[int, int]  # the colour of each index in use
    is_lossy: bool
    outline: np.ndarray  # where it is not 0, on a small grid


def survey(path: Path, max_pixels: int, by_index: bool = True) -> Surveyed:
    values = read_values(path, max_pixels, by_index)
    with opened(path, None) as image:
        colours = np.array(image.getpalette() or [], int).reshape(-1, 3)
        is_lossy = image.format in ("JPEG", "MPO")
    distinct, counts = np.unique(values, return_counts=True)
    kept = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
    found = dict(zip(distinct[kept].tolist(), counts[kept].tolist(), strict=True))
    is_solid = ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)
    sample = [value for value in found if value][:12] if len(found) > 1 else []
    step = max(values.shape) // 1024 + 1
    parts = (ndimage.label(values[::step, ::step] == v, np.ones((3, 3)))[0] for v in sample)
    sizes = (np.bincount(own.ravel(), minlength=2)[1:] for own in parts)
    wholes = [own.max() >= 0.9 * own.sum() for own in sizes]
    outline = Image.fromarray(values > 0).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
    return Surveyed(
        found,
        set(np.unique(values[is_solid]).tolist()),
        sum(wholes) >= 0.75 * len(wholes),
        {n: colour_value(*colours[n].tolist()) for n in found if by_index and n < len(colours)},
        is_lossy,
        np.asarray(outline),
    )


def laid_over(mask: np.ndarray, path: Path, photo: Decoded) -> np.ndarray:
    """Turn and scale a mask to the upright photo at its own size.

    Some tools draw on a photo as its EXIF tag turns it, and others as it is stored. The shape
    tells which, or else the photo's edges do.
    """
    with opened(path, None) as image:
        turn, size = image.getexif().get(ExifTags.Base.Orientation, 1), photo.own_shape[::-1]
    readings = [Image.fromarray(mask)]
    if turn in range(2, 9):
        tagged = Image.fromarray(mask)
        tagged.getexif()[ExifTags.Base.Orientation] = turn
        readings.insert(0, ImageOps.exif_transpose(tagged))
    slack = 1 / min(mask.shape) + 0.02
    fitting = [
        own for own in readings if abs(own.width * size[1] / own.height / size[0] - 1) < slack
    ]
    if not fitting:
        raise Unreadable(
            f"it has {size[0]} x {size[1]} pixels, and its mask {mask.shape[1]} x {len(mask)}"
        )
    best = max(fitting, key=lambda own: _contrast(own, photo.pixels)) if fitting[1:] else fitting[0]
    return np.asarray(best.resize(size, Image.Resampling.NEAREST))


def _contrast(mask: Image.Image, pixels: np.ndarray) -> float:
    """Measure how much the photo changes along the mask's edges."""
    size = 4 * _SIDE, 4 * _SIDE
    classes = np.asarray(mask.resize(size, Image.Resampling.NEAREST))
    photo = np.atleast_3d(np.asarray(to_image(pixels).resize(size), float))
    change = ndimage.morphological_gradient(photo, (3, 3, 1)).sum(2)
    edges = ndimage.morphological_gradient(classes, 3) > 0
    return float(change[edges].sum() / max(edges.sum(), 1))
