"""Features of a scan, for the linear baseline."""

import numpy as np

from stagework.inputs.features import Features, dense_features
from stagework.store.columns import Table

_GRID_SIDE = 12


def make_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """Return the mean intensities of a coarse grid over the scan."""
    about = f"the mean voxels of a grid of {_GRID_SIDE} x {_GRID_SIDE} x {_GRID_SIDE} cells"
    return dense_features(about, train.select("voxels", "shape"), order, classes, _coarse_voxels)


def _coarse_voxels(block: Table) -> np.ndarray:
    rows = []
    for voxels, shape in zip(block["voxels"], block["shape"], strict=True):
        cells = voxels.reshape(-1, *shape)
        for axis, side in enumerate(shape, 1):
            starts = np.arange(_GRID_SIDE) * side // _GRID_SIDE
            sizes = np.diff(starts, append=side).clip(1).reshape(-1, *[1] * (3 - axis))
            cells = np.add.reduceat(cells, starts, axis, np.float32) / sizes
        rows.append(cells.ravel())
    return np.array(rows, np.float32)
