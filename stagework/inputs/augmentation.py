"""Random affine maps of whole batches of images or volumes, on the device."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from torch import Tensor
from torch.nn import functional

from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.store.batching import BatchRng


def _signed(rng: BatchRng, purpose: str, most: float | None, *shape: int) -> np.ndarray:
    return (most or 0.0) * (2 * rng.uniform(purpose, *shape) - 1)


def random_maps(
    settings: AugmentSettings, rng: BatchRng, size: Sequence[int], view: int = 0
) -> np.ndarray:
    """Draw for each example an affine map from the result's positions to the source's.

    Shaped (examples, axes, axes + 1), in pixels from the centres. Each `view` draws its own.
    """
    axes = len(size)
    numbers = _signed(rng, f"affine {view}", 1, 6, axes)
    scale, rotation, shear, shift, reflection, order = numbers.transpose(1, 0, 2)
    linear = np.eye(axes) * (1 + (settings.scale or 0) * scale[:, :1, None])
    for number, (first, second) in enumerate(combinations(range(axes), 2)):
        angle = np.radians(settings.rotation or 0) * rotation[:, number]
        turn = np.tile(np.eye(axes), (len(numbers), 1, 1))
        turn[:, first, first] = turn[:, second, second] = np.cos(angle)
        turn[:, second, first] = np.sin(angle)
        turn[:, first, second] = (settings.shear or 0) * shear[:, number] - np.sin(angle)
        linear = turn @ linear
    is_reflected = (reflection < 0) & [axis in (settings.reflect or []) for axis in range(axes)]
    linear = linear * np.where(is_reflected, -1, 1)[:, None]
    if settings.swap_axes and len(set(size)) == 1:
        linear = np.take_along_axis(linear, order.argsort(1)[:, None], 2)
    # Whole pixels, so that shifting alone blurs nothing.
    offset = np.rint((settings.shift or 0) * shift * size)
    return np.concatenate([linear, offset[..., None]], 2)


class Warp:
    """Resamples a batch from the size `source` to `size`. An image and its mask share one."""

    def __init__(
        self,
        chunks: Chunks,
        maps: np.ndarray,
        source: Sequence[int],
        size: Sequence[int],
        outside: str,
    ) -> None:
        """Precompute the source positions. `outside` is "zeros" or "border"."""
        self._chunks, self._source, self._outside = chunks, source, outside
        linear, shift = maps[..., :-1], maps[..., -1]
        corner = shift + (np.array(source) - 1) / 2 - linear @ ((np.array(size) - 1) / 2)
        # A place in the source is a sum with one term for each axis of the result.
        self._terms = [linear[..., axis, None] * np.arange(side) for axis, side in enumerate(size)]
        self._terms[0] += corner[..., None]
        self._hits_pixels = not (linear % 1).any() and not (corner % 1).any()

    def _sum(self, terms: list[np.ndarray]) -> Tensor:
        total, *others = (self._chunks.send(term.astype(np.float32)) for term in terms)
        for earlier, term in enumerate(others, 1):
            total = total[..., None] + term.unflatten(-1, (*[1] * earlier, -1))
        return total

    def blended(self, values: Tensor) -> Tensor:
        if self._hits_pixels:
            return self.nearest(values).float()
        # torch names the last axis first, and spans the source from -1 to 1.
        extent = np.array(self._source)[:, None]
        terms = [2 * term / extent for term in self._terms]
        terms[0] += 1 / extent - 1
        grid = self._sum([term[:, ::-1] for term in terms]).movedim(1, -1)
        return functional.grid_sample(values.float(), grid, "bilinear", self._outside, False)

    def nearest(self, values: Tensor) -> Tensor:
        margin = int(self._outside == "zeros")
        if margin:
            values = functional.pad(values, [1, 1] * len(self._source))
        index = None
        for axis, side in enumerate(values.shape[2:]):
            first, *others = (term[:, axis] for term in self._terms)
            places = self._sum([first + margin + 0.5, *others]).clamp_(0, side - 1).int()
            index = places if index is None else places.add_(index, alpha=side)
        assert index is not None
        flat = index.flatten(1).long()[:, None].expand(-1, values.shape[1], -1)
        return values.flatten(2).gather(2, flat).unflatten(2, index.shape[1:])


def vary_brightness(
    values: Tensor, settings: AugmentSettings, chunks: Chunks, rng: BatchRng, view: int = 0
) -> Tensor:
    if not settings.brightness:
        return values
    numbers = _signed(rng, f"brightness {view}", settings.brightness, 2, *[1] * (values.ndim - 1))
    gain, lift = chunks.send(numbers).unbind(1)
    return lift.addcmul(values, 1 + gain)
