"""Scans at one spacing, with their intensities normalised."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from stagework import task
from stagework.core.errors import StageworkError
from stagework.store.columns import Table, each
from stagework.store.normaliser import Normaliser
from stagework.targets.labels import fit_labels, label_columns
from stagework.targets.masks.labels import fit_masks, mask_columns
from stagework.tasks.volumes.data_settings import USUAL_MOST_PATCH, DataSections


class Preprocessor(task.Preprocessor[DataSections]):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        settings, shapes = self.settings.normalise, examples["shape"]
        channels = int(np.median(shapes[train, 0]))
        for odd in np.flatnonzero(shapes[:, 0] != channels):
            raise StageworkError(
                f"{examples['id'][odd]} has {shapes[odd, 0]} channels, "
                f"and the other scans have {channels}."
            )
        extent = np.median(shapes[train, 1:] * examples["spacing"][train], 0)
        spacing = np.median(examples["spacing"][train], 0)
        if "mask" in examples:
            facts = fit_masks(examples, train, held_out)
        else:
            facts = fit_labels(examples, train, held_out)
            # A model of a label sees a whole scan at once.
            spacing = np.maximum(spacing, extent / USUAL_MOST_PATCH)
        spacing = np.array(settings.spacing or spacing)
        return Normaliser(
            {
                **facts,
                "channels": channels,
                "spacing": spacing.tolist(),
                "usual_shape": np.rint(extent / spacing).clip(1).astype(int).tolist(),
                "modality": settings.modality
                or Counter(each(examples, train, "modality")).most_common(1)[0][0],
            }
        )

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        facts = normaliser.facts

        def transform_scan(block: Table, row: int) -> dict[str, Any]:
            voxels = self._intensities(
                block["voxels"][row].reshape(block["shape"][row]), facts["modality"]
            )
            own = np.array(voxels.shape[1:])
            shape = np.rint(own * block["spacing"][row] / facts["spacing"]).clip(1).astype(int)
            columns = {
                "voxels": _resampled(voxels, shape).astype(np.float16).ravel(),
                "shape": shape,
                "own_shape": own,
            }
            if "mask" in block:
                mask = block["mask"][row].reshape(own)
                columns |= mask_columns(mask, shape, facts["mask_values"])
            return columns

        def transform(block: Table) -> dict[str, Any]:
            scans = [transform_scan(block, row) for row in range(len(block))]
            columns = {name: [scan[name] for scan in scans] for name in scans[0]}
            return {
                **columns,
                "shape": np.array(columns["shape"]),
                "own_shape": np.array(columns["own_shape"]),
                **label_columns(block, facts),
            }

        return transform

    def check_new(self, examples: Table, normaliser: Normaliser) -> None:
        facts, channels = normaliser.facts, examples["shape"][:, 0]
        if ("mask" in examples) != ("mask_values" in facts):
            found, wanted = ("masks", "labels") if "mask" in examples else ("labels", "masks")
            raise StageworkError(f"the model predicts {wanted}, and these scans have {found}.")
        for odd in np.flatnonzero(channels != facts["channels"]):
            raise StageworkError(
                f"{examples['id'][odd]} has {channels[odd]} channels, "
                f"and the model takes {facts['channels']}."
            )

    def _intensities(self, voxels: np.ndarray, modality: str) -> np.ndarray:
        if modality == "mri":
            mean, deviation = (
                f(voxels, (1, 2, 3), np.float64, keepdims=True) for f in (np.mean, np.std)
            )
            return (voxels - mean.astype(np.float32)) / deviation.clip(1e-12).astype(np.float32)
        low, high = self.settings.normalise.window if modality == "ct" else (0, 255)
        return ((voxels - low) / (high - low)).clip(0, 1)


def _resampled(voxels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    zoom = np.array([1, *(shape / voxels.shape[1:])])
    if (zoom == 1).all():
        return voxels
    smooth = ndimage.gaussian_filter(voxels, ((1 / zoom - 1) / 2).clip(0))  # against aliasing
    return ndimage.zoom(smooth, zoom, order=1, mode="nearest", grid_mode=True)
