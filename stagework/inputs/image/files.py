"""Decode image files to upright, eight-bit, grey or RGB pixels."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from stagework.core.errors import Unreadable
from stagework.core.hashing import stable_hash

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_FAR, _MOST_IMAGES = 5, 0.8  # in spans of the median image, and as a share
_NO_DATA = (-9999, -99999, -32768)
ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".jp2", ".pgm", ".ppm", ".pbm", ".pnm"),
)
UNSUPPORTED = (
    ".heic",
    ".heif",
    ".jxl",
    ".svg",
    ".psd",
    ".exr",
    ".dcm",
    ".dng",
    ".cr2",
    ".nef",
    ".arw",
)
_SURE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF")  # whose first bytes leave no doubt
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}


class PixelRange(NamedTuple):
    """The values that become black and white."""

    low: float
    high: float
    is_given: bool = False  # by the user, who may mean to cut off most values


class Extremes(NamedTuple):
    low: float
    high: float
    usual_low: float  # without the darkest thousandth
    usual_high: float  # without the brightest

    @classmethod
    def of(cls, values: np.ndarray) -> "Extremes":
        finite = values[np.isfinite(values)].astype(np.float64)
        return cls(
            *(np.quantile(finite, [0, 1, 0.001, 0.999]).tolist() if finite.size else [0] * 4)
        )


def choose_range(images: Iterable[Extremes]) -> PixelRange | None:
    """Choose a bit depth's full range if the values fill enough of it, and else their range."""
    if not (extremes := list(images)):
        return None
    low, high = min(image.low for image in extremes), max(image.high for image in extremes)
    if low < (usual := max(image.usual_high for image in extremes)) < low + (high - low) / 8:
        high = usual  # a few hot pixels must not darken all others
    if high - (high - low) / 8 < (usual := min(image.usual_low for image in extremes)) < high:
        low = usual
    white = next((white for white in _USUAL_WHITES if high <= white), None)
    if white and low >= 0 and high - low >= white * (0.25 if white <= 255 else 0.5):
        return PixelRange(0, white)
    return PixelRange(low, high if high > low else low + 1)


def loses_contrast(extremes: Sequence[Extremes], scale: PixelRange) -> bool:
    """Whether a typical image is left with a few grey levels, for the sake of some others."""
    spans = [image.usual_high - image.usual_low for image in extremes]
    return bool(0 < np.median(spans) < (scale.high - scale.low) / 12)


def range_without_strays(extremes: Sequence[Extremes]) -> PixelRange | None:
    """Choose the range from the images near the median one. None if many are outliers."""
    low, high = np.median([image[2:] for image in extremes], 0)
    reach = _FAR * np.median([image.usual_high - image.usual_low for image in extremes])
    near = [
        image
        for image in extremes
        if low - reach <= image.usual_low <= image.usual_high <= high + reach
    ]
    return choose_range(near) if len(near) >= _MOST_IMAGES * len(extremes) else None


def have_one_scale(extremes: Sequence[Extremes]) -> bool:
    """Whether most images span a similar range. Their offsets may differ, as in thermal ones."""
    spans = np.array([image.usual_high - image.usual_low for image in extremes])
    return bool(np.mean(spans <= _FAR * np.median(spans)) >= _MOST_IMAGES)


def without_no_data(values: np.ndarray) -> np.ndarray:
    """Replace by NaN the values that mark missing pixels in maps and measurements."""
    missing = np.isin(values, _NO_DATA) | (np.abs(values, dtype=np.float64) > 1e30)
    return np.where(missing, np.float32("nan"), values) if missing.any() else values


def eight_bits(values: np.ndarray, scale: PixelRange) -> np.ndarray:
    """Scale the values to eight bits. NaN becomes black."""
    shares = np.nan_to_num((values.astype(np.float32) - scale.low) / (scale.high - scale.low))
    if not scale.is_given and np.count_nonzero(np.abs(shares) > 4) > 0.05 * shares.size:
        raise Unreadable(
            f"its values run from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}, far outside "
            f"the training images' range of {scale.low:.4g} to {scale.high:.4g}"
        )
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)


class Decoded(NamedTuple):
    pixels: np.ndarray  # (height, width, 1 or 3)
    pages: int
    saved_as: int  # a hash of the file's format, size and quality
    own_shape: tuple[int, int]  # the upright file's height and width
    has_gaps: bool = False  # pixels that are not numbers


def is_image(path: Path) -> bool:
    """Whether the content is an image, for a file whose name does not say so."""
    with suppress(Unreadable), opened(path, None, _SURE_FORMATS):
        return True
    return False


@contextmanager
def opened(
    path: Path, max_pixels: int | None, formats: tuple[str, ...] | None = None
) -> Iterator[Any]:
    Image.MAX_IMAGE_PIXELS = None  # the check below has a clearer message
    Image.init()
    formats = formats or tuple(name for name in Image.ID if name != "EPS")  # which is a program
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            if max_pixels and image.width * image.height > max_pixels:
                raise Unreadable(
                    f"it has {image.width} x {image.height} pixels, "
                    f"above the limit of {max_pixels:,} (tasks.images.ingest.max_pixels)"
                )
            yield image
    except UnidentifiedImageError:
        cause = "it is not an image, or has a format or channels that are not supported"
        raise Unreadable(cause if path.stat().st_size else "it is empty") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, KeyError, RuntimeError) as error:
        raise Unreadable(
            f"it is cut off or damaged ({getattr(error, 'strerror', None) or error})"
        ) from None


def has_few_colours(path: Path) -> bool:
    """Whether it has as few colours as a mask. Edges do not count, since JPEG blurs them."""
    with suppress(Unreadable), opened(path, 100_000_000) as image:
        pixels = image.convert("RGB").resize((64, 64), Image.Resampling.NEAREST)
        return sum(sorted(count for count, _ in pixels.getcolors(4096))[-12:]) > 0.9 * 4096
    return False


def _raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _is_deep(image: Any) -> bool:
    is_deep_colour = bool(image.tile) and _raw_mode(image.tile[0]) in _OTHER_BYTE
    return image.mode.startswith("I") or image.mode == "F" or is_deep_colour


def is_deep(path: Path) -> bool:
    """Whether it has more than eight bits to a value. Only its header is read."""
    with suppress(Unreadable), opened(path, None) as image:
        return _is_deep(image)
    return False


def _deep_values(image: Any, path: Path) -> np.ndarray:
    values = np.asarray(ImageOps.exif_transpose(image))
    if image.mode != "RGB":
        return without_no_data(values)
    # Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one.
    with Image.open(path) as again:
        other = _OTHER_BYTE[_raw_mode(again.tile[0])]
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        return values.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(again))


def read_extremes(path: Path, max_pixels: int) -> Extremes:
    with opened(path, max_pixels) as image:
        return Extremes.of(_deep_values(image, path))


def read_image(
    path: Path, max_side: int, max_pixels: int, scale: PixelRange | None = None
) -> Decoded:
    """Read the first page, shrunk to `max_side` if it is larger."""
    if (ending := path.suffix.lower()) in UNSUPPORTED:  # Pillow would read a raw file's preview
        raise Unreadable(f"the format {ending} is not supported; convert it to PNG")
    with opened(path, max_pixels) as image:
        # A phone's photo carries previews and depth maps as further frames.
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        # Only JPEG states its quality. In other lossy formats, the file's size stands for it.
        is_lossy = image.format in ("WEBP", "AVIF", "JPEG2000")
        quality = path.stat().st_size if is_lossy else getattr(image, "quantization", None)
        saved_as = stable_hash(repr((image.format, image.size, quality)))
        size = image.size
        if not _is_deep(image) or (image.mode == "RGB" and scale is None):
            image.draft(None, (2 * max_side, 2 * max_side))
            pixels = as_pixels(_opaque(ImageOps.exif_transpose(image)), max_side)
            return Decoded(pixels, pages, saved_as, _turned_like(size, pixels))
        values = _deep_values(image, path)
        scale = scale or _range_of_one(values)
        pixels = as_pixels(Image.fromarray(eight_bits(values, scale)), max_side)
        return Decoded(
            pixels, pages, saved_as, _turned_like(size, pixels), not np.isfinite(values).all()
        )


def _turned_like(size: tuple[int, int], pixels: np.ndarray) -> tuple[int, int]:
    """Order a file's sides as the height and the width of its upright pixels."""
    return (max(size), min(size)) if len(pixels) > pixels.shape[1] else (min(size), max(size))


def _range_of_one(values: np.ndarray) -> PixelRange:
    """Choose a range from one image, for a model that has no stored range."""
    high = float(np.nan_to_num(values).max())
    white = 65535 if values.dtype.kind != "f" else 1 if high <= 1 else max(high, 255)
    return PixelRange(0, white, is_given=True)


def as_pixels(image: Image.Image, max_side: int) -> np.ndarray:
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    pixels = np.atleast_3d(np.asarray(image))
    first, *others = np.moveaxis(pixels, 2, 0)  # broadcasting along so short an axis is slow
    return pixels[..., :1] if all((channel == first).all() for channel in others) else pixels


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        ).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # then the plain formula is near enough
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            return converted or image
    return image.convert("L" if image.mode in ("L", "1") else "RGB")
