"""Find images that were saved again at another size or quality, by comparing thumbnails."""

import numpy as np
from PIL import Image

_SIDE = 12
_GREYS = _SIDE**2  # a thumbnail has these, and then the colours of its four quarters
# Limits on the root mean square difference of the greys: a share of the image's contrast, or for
# a flat image a few levels. Copies of photos differ by about 0.01 of it, and other photos by 0.6.
_OF_CONTRAST, _LEVELS, _MOST_OF_CONTRAST = 0.08, 2.5, 0.3
_PEAK = 5  # no single grey may differ by more than this many times the limit
_COLOUR_LEVELS = 8
_NEIGHBOURS = 16  # an image with this many matches is one of many look-alikes, not a copy
_BLOCK = 2000


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("RGB")
    parts = small.convert("L"), small.resize((2, 2), Image.Resampling.BOX)
    return np.concatenate([np.asarray(part).ravel() for part in parts])


def similar_pairs(thumbnails: np.ndarray, saved_as: np.ndarray) -> np.ndarray:
    """Return pairs of rows that show the same picture, shaped (2, pairs).

    Files of the same format, size and quality are never paired: what differs between them is
    content, such as a small defect before a fixed camera.
    """
    from scipy.spatial import KDTree

    pairs = [np.zeros((2, 0), np.int64)]
    if len(np.unique(saved_as)) < 2:
        return pairs[0]
    # A tree is fast only in a few dimensions, so it holds the means of 4 x 4 patches.
    patches = thumbnails[:, :_GREYS].reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4)
    coarse = patches.mean((2, 4), np.float32).reshape(-1, 16)
    tree = KDTree(coarse)
    for start in range(0, len(coarse), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(coarse)))
        ours = thumbnails[rows].astype(np.float32)
        contrast = ours[:, :_GREYS].std(1)
        limits = np.clip(_LEVELS, _OF_CONTRAST * contrast, _MOST_OF_CONTRAST * contrast)[:, None]
        near = tree.query(coarse[rows], _NEIGHBOURS, 1, distance_upper_bound=4 * limits.max())[1]
        gaps = np.abs(thumbnails[near.clip(max=len(coarse) - 1)] - ours[:, None])
        greys = gaps[..., :_GREYS]
        matches = (
            (near < len(coarse))
            & (np.sqrt(np.square(greys).mean(2)) <= limits)
            & (greys.max(2) <= _PEAK * limits)
            & (gaps[..., _GREYS:].max(2) <= _COLOUR_LEVELS)
        )
        first, place = np.nonzero(matches & ~matches.all(1, keepdims=True))
        block = np.stack([rows[first], near[first, place]])
        pairs.append(block[:, saved_as[block[0]] != saved_as[block[1]]])
    return np.concatenate(pairs, 1)
