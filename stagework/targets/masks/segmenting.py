"""From a network's probabilities for boxes to a scan's mask. An export uses it without torch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagework.runtime.windows import slide, volume
from stagework.store.columns import Table
from stagework.targets.masks.labels import nearest

_WIDEST_WINDOW = 1.5  # patches; a scan that fits in one window is predicted in one pass

Predict = Callable[[np.ndarray], np.ndarray]  # a box's probabilities, shaped (classes, x, y, z)


def window_of(shape: np.ndarray, plan: Mapping[str, Any]) -> list[int]:
    """`plan` has the `patch`, and the `step` that a window's sides are multiples of."""
    patch, step = np.array(plan["patch"]), np.array(plan["step"])
    whole = -(-np.maximum(shape, patch) // step) * step
    return np.where(shape <= _WIDEST_WINDOW * patch, whole, patch).tolist()


def segment(predict: Predict, table: Table, row: int, plan: Mapping[str, Any]) -> np.ndarray:
    """The class of each voxel, on the scan's own grid."""
    classes = slide(predict, volume(table, "voxels", row), window_of(table["shape"][row], plan))
    return nearest(classes, table["own_shape"][row])
