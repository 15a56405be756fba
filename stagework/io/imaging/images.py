"""Image files as the eye sees them: upright, eight bits deep, grey or RGB."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from stagework.core.errors import Unreadable

ENDINGS = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
    ".pbm",
    ".pnm",
)


def read_image(path: Path, max_side: int, max_pixels: int) -> np.ndarray:
    """Read pixels shaped (height, width, 1 or 3), shrunk to `max_side` if they are larger."""
    Image.MAX_IMAGE_PIXELS = None  # the check below has a clearer message
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > max_pixels:
                raise Unreadable(
                    f"it has {image.width} x {image.height} pixels, "
                    f"above the limit of {max_pixels:,}"
                )
            image.draft(None, (2 * max_side, 2 * max_side))
            return as_pixels(_eight_bits(ImageOps.exif_transpose(image)), max_side)
    except UnidentifiedImageError:
        raise Unreadable("it is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Unreadable(
            f"it is cut off or damaged ({getattr(error, 'strerror', None) or error})"
        ) from None


def as_pixels(image: Image.Image, max_side: int) -> np.ndarray:
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    pixels = np.atleast_3d(np.asarray(image))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.nan_to_num(np.asarray(image, np.float64))
        # Pillow's own conversion would clip these to white.
        full = 65535 if image.mode != "F" else 1 if values.max() <= 1 else max(values.max(), 255)
        return Image.fromarray(np.rint(values * 255 / full).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        ).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            return (
                ImageCms.profileToProfile(
                    image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
                )
                or image
            )
        except ImageCms.PyCMSError:
            pass  # the plain formula is near enough
    return image.convert("L" if image.mode in ("L", "1") else "RGB")
