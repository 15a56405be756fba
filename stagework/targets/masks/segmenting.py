"""Turn a network's probabilities for boxes into a scan's mask, without torch."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from stagework.inputs.volume.input import VolumeInput

_WIDEST_WINDOW = 1.5  # patches; a scan that fits in one window is predicted in one pass

Predict = Callable[[np.ndarray], np.ndarray]  # a box's probabilities, shaped (classes, x, y, z)


def window_of(shape: Sequence[int] | np.ndarray, scans: Sequence[VolumeInput]) -> list[int]:
    """Choose a window that the networks of all these inputs can take."""
    step = np.lcm.reduce([scan.step for scan in scans])
    patch = -(-scans[0].patch // step) * step
    whole = -(-np.maximum(shape, patch) // step) * step
    return np.where(shape <= _WIDEST_WINDOW * patch, whole, patch).tolist()


def mirrored(predict: Predict, axes: Sequence[int]) -> Predict:
    """Wrap `predict` to average over every way of mirroring these axes."""
    ways = [
        tuple(axis + 1 for axis in way)
        for count in range(len(axes) + 1)
        for way in combinations(axes, count)
    ]

    def mean(box: np.ndarray) -> np.ndarray:
        predictions = (np.flip(predict(np.flip(box, way).copy()), way) for way in ways)
        return np.asarray(sum(predictions)) / len(ways)

    return mean if axes else predict


def with_largest_components(classes: np.ndarray, chosen: Iterable[int]) -> np.ndarray:
    """Of each chosen class, keep the largest part. Voxels that share a corner are connected."""
    if not (chosen := list(chosen)):
        return classes
    kept, boxes = classes.copy(), ndimage.find_objects(classes, max(chosen))
    for number in chosen:
        if box := boxes[number - 1]:
            inside = classes[box] == number
            parts = ndimage.label(inside, np.ones((3, 3, 3)))[0]
            kept[box][inside & (parts != np.bincount(parts[inside]).argmax())] = 0
    return kept


def smoothly(classes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Like `nearest`, but each class is interpolated, so that a coarse grid leaves no steps."""
    if classes.shape == tuple(shape):
        return classes
    result = np.empty(shape, np.uint8)
    (lower, upper, shares), *others = map(_between, classes.shape, shape)
    for plane, below, above, share in zip(result, lower, upper, shares, strict=True):
        present = np.flatnonzero(np.bincount(classes[[below, above]].ravel())).astype(np.uint8)
        marks = [classes[place] == present[:, None, None] for place in (below, above)]
        weights = marks[0] * (1 - share) + marks[1] * share
        for first, second, part in others:  # each turn brings the other axis to the end
            weights = weights.swapaxes(1, 2)
            weights = weights[..., first] * (1 - part) + weights[..., second] * part
        plane[:] = present[weights.argmax(0)]
    return result


def _between(old: int, new: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each new voxel's two old neighbours, and the second one's weight."""
    places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    lower = places.astype(int)
    return lower, np.minimum(lower + 1, old - 1), (places - lower).astype(np.float32)


def nearest(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resample labels to another grid that spans the same space."""
    sides = zip(values.shape, shape, strict=True)
    return values[np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sides))]
