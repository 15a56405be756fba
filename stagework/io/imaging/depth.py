"""Bringing images of more than eight bits to eight, on one scale for the whole set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stagework.core.errors import Unreadable

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_FAR, _MOST_IMAGES = 5, 0.8  # in spans of the median image, and as a share
_NO_DATA = (-9999, -99999, -32768)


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


def choose_range(found: Iterable[Extremes]) -> PixelRange | None:
    """The usual range of a bit depth if the values fill enough of it, and else their own."""
    if not (extremes := list(found)):
        return None
    low, high = min(own.low for own in extremes), max(own.high for own in extremes)
    if low < (usual := max(own.usual_high for own in extremes)) < low + (high - low) / 8:
        high = usual  # a few hot pixels must not darken all others
    if high - (high - low) / 8 < (usual := min(own.usual_low for own in extremes)) < high:
        low = usual
    white = next((white for white in _USUAL_WHITES if high <= white), None)
    if white and low >= 0 and high - low >= white * (0.25 if white <= 255 else 0.5):
        return PixelRange(0, white)
    return PixelRange(low, high if high > low else low + 1)


def loses_contrast(extremes: Sequence[Extremes], scale: PixelRange) -> bool:
    """Whether a typical image is left with a few grey levels, for the sake of some others."""
    spans = [own.usual_high - own.usual_low for own in extremes]
    return bool(0 < np.median(spans) < (scale.high - scale.low) / 12)


def range_without_strays(extremes: Sequence[Extremes]) -> PixelRange | None:
    """The range of the images near the median one, if the others are few. Else None."""
    low, high = np.median([own[2:] for own in extremes], 0)
    reach = _FAR * np.median([own.usual_high - own.usual_low for own in extremes])
    near = [
        own for own in extremes if low - reach <= own.usual_low <= own.usual_high <= high + reach
    ]
    return choose_range(near) if len(near) >= _MOST_IMAGES * len(extremes) else None


def have_one_scale(extremes: Sequence[Extremes]) -> bool:
    """Whether most span alike. They may still differ in their level, as thermal images do."""
    spans = np.array([own.usual_high - own.usual_low for own in extremes])
    return bool(np.mean(spans <= _FAR * np.median(spans)) >= _MOST_IMAGES)


def without_no_data(values: np.ndarray) -> np.ndarray:
    """With NaN for the values that mark missing pixels in maps and measurements."""
    missing = np.isin(values, _NO_DATA) | (np.abs(values, dtype=np.float64) > 1e30)
    return np.where(missing, np.float32("nan"), values) if missing.any() else values


def eight_bits(values: np.ndarray, scale: PixelRange) -> np.ndarray:
    """A pixel that is not a number becomes black."""
    shares = np.nan_to_num((values.astype(np.float32) - scale.low) / (scale.high - scale.low))
    if not scale.is_given and np.count_nonzero(np.abs(shares) > 4) > 0.05 * shares.size:
        raise Unreadable(
            f"its values run from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}, far outside "
            f"the training images' range of {scale.low:.4g} to {scale.high:.4g}"
        )
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
