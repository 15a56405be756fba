"""Random affine maps of whole batches of images or volumes, on the device."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from torch import Tensor
from torch.nn import functional

from stagework.core.train_settings import AugmentSettings
from stagework.engine.batches import Chunks, Draws


def _signed(draws: Draws, purpose: str, most: float | None, *shape: int) -> np.ndarray:
    return (most or 0.0) * (2 * draws.uniform(purpose, *shape) - 1)


def random_maps(
    settings: AugmentSettings, draws: Draws, size: Sequence[int], view: int = 0
) -> np.ndarray:
    """For each example, the map from a place in the result to one in the source.

    Shaped (examples, axes, axes + 1), in pixels from the centres. Each `view` draws its own.
    """
    axes = len(size)
    numbers = _signed(draws, f"affine {view}", 1, 6, axes)
    scale, rotation, shear, shift, reflection, order = numbers.transpose(1, 0, 2)
    linear = np.eye(axes) * (1 + (settings.scale or 0) * scale[:, :1, None])
    for number, (first, second) in enumerate(combinations(range(axes), 2)):
        angle = np.radians(settings.rotation or 0) * rotation[:, number]
        turn = np.tile(np.eye(axes), (len(numbers), 1, 1))
        turn[:, first, first] = turn[:, second, second] = np.cos(angle)
        turn[:, second, first] = np.sin(angle)
        turn[:, first, second] = (settings.shear or 0) * shear[:, number] - np.sin(angle)
        linear = turn @ linear
    is_reflected = np.isin(range(axes), settings.reflect or []) & (reflection < 0)
    linear = linear * np.where(is_reflected, -1, 1)[:, None]
    if settings.swap_axes and len(set(size)) == 1:
        linear = np.take_along_axis(linear, order.argsort(1)[:, None], 2)
    # Whole pixels, so that shifting alone blurs nothing.
    offset = np.rint((settings.shift or 0) * shift * size)
    return np.concatenate([linear, offset[..., None]], 2)


def sampling_grid(
    chunks: Chunks, maps: np.ndarray, source: Sequence[int], size: Sequence[int]
) -> Tensor:
    """The maps in the form that `resample` takes. One grid serves an image and its mask."""
    scaled = maps * np.append(size, 2) / np.array(source)[:, None]
    reversed_axes = [*range(len(size) - 1, -1, -1), len(size)]  # torch names the last axis first
    theta = chunks.send(scaled[:, ::-1][:, :, reversed_axes].astype(np.float32))
    return functional.affine_grid(theta, [len(maps), 1, *size], align_corners=False)


def resample(
    values: Tensor, grid: Tensor, mode: str = "bilinear", outside: str = "zeros"
) -> Tensor:
    return functional.grid_sample(values, grid, mode, outside, align_corners=False)


def vary_brightness(
    values: Tensor, settings: AugmentSettings, chunks: Chunks, draws: Draws, view: int = 0
) -> Tensor:
    if not settings.brightness:
        return values
    numbers = _signed(draws, f"brightness {view}", settings.brightness, 2, *[1] * (values.ndim - 1))
    gain, lift = chunks.send(numbers).unbind(1)
    return values * (1 + gain) + lift
