"""Decode many images, from files or from arrays, on one scale."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from stagework.core.errors import StageworkError, Unreadable
from stagework.inputs.image import files as formats
from stagework.inputs.image.files import Extremes, PixelRange, eight_bits, without_no_data
from stagework.sources.arrays import Stack
from stagework.sources.files import SourceFile
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips

_ALWAYS_EIGHT_BITS = (".jpg", ".jpeg", ".gif", ".bmp", ".webp")


def image_files(files: Iterable[SourceFile], skips: Skips) -> dict[str, SourceFile]:
    """Return the images by name, and list the other files as skipped."""
    images = {}
    for file in files:
        # An unsupported one fails when it is decoded, by which time its label is known.
        if file.ending in (*formats.ENDINGS, *formats.UNSUPPORTED) or formats.is_image(file.path):
            images[file.name] = file
        else:
            skips.left_out(file.name, "not an image")
    return images


def extremes_of_files(files: Iterable[SourceFile], max_pixels: int) -> list[Extremes]:
    """Read the extreme values of the images that have more than eight bits."""
    paths = (file.path for file in files if file.ending not in _ALWAYS_EIGHT_BITS)
    read = partial(formats.read_extremes, max_pixels=max_pixels)
    results = parse_all(read, deep) if (deep := list(filter(formats.is_deep, paths))) else ()
    return [result for result in results if isinstance(result, Extremes)]


def extremes_of_arrays(stacks: Iterable[Stack]) -> list[Extremes]:
    blocks = (block for stack in stacks if stack.dtype != np.uint8 for block in stack.blocks())
    return [Extremes.of(without_no_data(block)) for block in blocks]


def oddities(image: formats.Decoded) -> Iterator[str]:
    """Give the warnings about an image that could be read."""
    if image.pages > 1:
        yield "only the first page or frame is used."
    if image.has_gaps:
        yield "some pixels hold no data, and are taken as black."
    if all((channel == channel[0, 0]).all() for channel in np.moveaxis(image.pixels, 2, 0)):
        yield "the image is blank: all its pixels are alike. Transparent ones count as white."


def array_images(name: str, stack: Stack, scale: PixelRange | None) -> Iterator[np.ndarray]:
    axes = len(stack.shape)
    channels = next((axis for axis in (3, 1) if axes == 4 and stack.shape[axis] in (1, 3)), None)
    if axes != 3 and channels is None:
        raise StageworkError(
            f"{name} should be shaped (images, height, width), with 1 or 3 channels if any."
        )
    scale = None if stack.dtype == np.uint8 else scale or _usual_range(name, stack)
    for block in stack.blocks():
        block = np.moveaxis(block, channels, 3) if channels else block[..., None]
        try:
            block = eight_bits(without_no_data(block), scale) if scale else block
        except Unreadable as error:
            raise StageworkError(f"{name}: {error}.") from None
        yield from block


def shrunk(pixels: np.ndarray, max_side: int) -> np.ndarray:
    is_large = max(pixels.shape[:2]) > max_side
    return formats.as_pixels(formats.to_image(pixels), max_side) if is_large else pixels


def _usual_range(name: str, stack: Stack) -> PixelRange:
    """Choose a range from the array itself, for a model that has no stored range."""
    extremes = [(block.min(initial=0), block.max(initial=0)) for block in stack.blocks()]
    low, high = float(np.min(extremes, initial=0)), float(np.max(extremes, initial=0))
    if not 0 <= low <= high <= 65535:
        raise StageworkError(f"{name} should hold values from 0 up to 1, 255 or 65,535.")
    return PixelRange(0, next(top for top in (1, 255, 65535) if high <= top))
