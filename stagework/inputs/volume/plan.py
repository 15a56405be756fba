"""Choose the spacing, the patch and the network's depth from the training scans.

The rules follow nnU-Net's (Isensee et al. 2021), with a patch that a CPU can train on.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

from stagework.store.columns import Table
from stagework.store.labels import value_counts

_PATCH_VOXELS = 80**3
_PATCHES_OF_A_SCAN = 16  # beyond this a patch sees too little around it
_FEWEST_VOXELS = 1000  # that coarsening leaves of the smallest structure
_THICK = 3  # times the finest spacing
_NARROWEST, MOST_LEVELS = 4, 6
_SAMPLED_VOXELS, _SURVEYED_SCANS = 5000, 200

Stride = tuple[int, int, int]


@dataclass(frozen=True)
class Survey:
    """The size and intensities of the structures in the training masks."""

    smallest: float  # the median volume of the smallest structure, in cubic millimetres
    intensities: np.ndarray  # a sample, shaped (channels, voxels)

    @classmethod
    def of(cls, examples: Table, train: np.ndarray) -> Self:
        volumes, intensities = defaultdict(list), []
        for row in train[:: -(-len(train) // _SURVEYED_SCANS)]:
            mask, channels = examples["mask"][row], examples["shape"][row, 0]
            counts, places = value_counts(mask), np.flatnonzero(mask)
            places = places[:: 1 + len(places) // _SAMPLED_VOXELS]
            for value in np.flatnonzero(counts[1:]) + 1:
                volumes[value].append(counts[value] * examples["spacing"][row].prod())
            intensities.append(examples["voxels"][row].reshape(channels, -1)[:, places])
            examples.release()
        smallest = min(float(np.median(sizes)) for sizes in volumes.values())
        return cls(smallest, np.concatenate(intensities, 1))

    def window(self, channel: int) -> list[float] | None:
        """Return the structures' intensity range, widened by half on each side for their edges."""
        low, high = np.percentile(self.intensities[channel], [0.5, 99.5]).tolist()
        return [low - (high - low) / 2, high + (high - low) / 2] if low < high else None


def planned_spacing(spacings: np.ndarray, extent: np.ndarray, smallest: float) -> np.ndarray:
    """Choose the spacing. `spacings` has a row for each scan, and `extent` is their median size."""
    spacing = np.median(spacings, 0)
    thickest = spacing.argmax()
    if spacing[thickest] > _THICK * np.median(spacing):
        # Thick slices vary most, and the thinner ones' detail should not be averaged away.
        spacing[thickest] = max(np.percentile(spacings[:, thickest], 10), np.median(spacing))
    while (extent / spacing).prod() > _PATCHES_OF_A_SCAN * _PATCH_VOXELS:
        coarser = np.maximum(spacing, 1.02 * spacing.min())
        if smallest / coarser.prod() < _FEWEST_VOXELS:
            break
        spacing = coarser
    return spacing


def planned_patch(shape: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Choose the median scan if it fits, and else about equal sides in millimetres."""
    patch = shape.copy()
    while patch.prod() > _PATCH_VOXELS:
        patch[np.argmax(patch * spacing * (patch > 2 * _NARROWEST))] -= 1
    steps = np.prod([(1, 1, 1), *planned_strides(patch, spacing)], 0)
    return np.rint(patch / steps).astype(int) * steps


def planned_strides(patch: np.ndarray, spacing: np.ndarray) -> list[Stride]:
    """Choose strides that halve the long axes. An axis of thick slices waits for the others."""
    strides: list[Stride] = []
    while len(strides) + 1 < MOST_LEVELS and (is_long := patch >= 2 * _NARROWEST).any():
        x, y, z = (1 + (is_long & (spacing < 2 * spacing[is_long].min()))).tolist()
        if [x, y, z].count(2) < 2 and np.count_nonzero(is_long) < 2:
            break  # one long axis alone is not worth a level
        strides.append((x, y, z))
        patch, spacing = patch / strides[-1], spacing * strides[-1]
    return strides
