"""Scans at one spacing, with their intensities normalised."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from stagework import task
from stagework.core.errors import StageworkError
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label, fit_labels
from stagework.store.normaliser import Normaliser
from stagework.tasks.volumes.settings import Settings

USUAL_MOST_PATCH = 64
_FOREGROUND_PLACES = 256  # kept for each scan, to centre patches on


def nearest(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Labels on another grid that spans the same space."""
    return values[
        np.ix_(
            *(
                ((np.arange(new) + 0.5) * old / new).astype(int)
                for old, new in zip(values.shape, shape, strict=True)
            )
        )
    ]


class Encoder(task.Encoder[Settings]):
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
            facts = _fit_mask_labels(examples, train, held_out)
        else:
            facts = fit_labels(examples, train, held_out)
            spacing = np.maximum(
                spacing, extent / USUAL_MOST_PATCH
            )  # a classifier sees a whole scan at once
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

    def encoding(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        facts = normaliser.facts

        def encode_scan(block: Table, row: int) -> dict[str, Any]:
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
            if "mask" not in block:
                label = block["label"][row]
                return {**columns, "label": facts["labels"].index(label) if label else -1}
            classes = np.zeros(256, np.uint8)
            classes[facts["mask_values"]] = np.arange(len(facts["labels"]))
            truth = classes[block["mask"][row]].reshape(own)
            mask = nearest(truth, shape)
            places = np.flatnonzero(mask)
            spread = places[:: max(1, len(places) // _FOREGROUND_PLACES)]
            return {**columns, "mask": mask.ravel(), "truth": truth.ravel(), "foreground": spread}

        def encode(block: Table) -> dict[str, Any]:
            scans = [encode_scan(block, row) for row in range(len(block))]
            columns = {name: [scan[name] for scan in scans] for name in scans[0]}
            return {
                **columns,
                "shape": np.array(columns["shape"]),
                "own_shape": np.array(columns["own_shape"]),
            }

        return encode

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


def _fit_mask_labels(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    counts = np.zeros(256, np.int64)
    for mask in each(examples, train, "mask"):
        counts += np.bincount(mask, minlength=256)
    values = [0, *(np.flatnonzero(counts[1:]) + 1).tolist()]
    if len(values) < 2:
        raise StageworkError("the training masks are all background, so there is nothing to learn.")
    for row, mask in zip(held_out, each(examples, held_out, "mask"), strict=True):
        if unseen := sorted(set(np.flatnonzero(np.bincount(mask)).tolist()) - set(values)):
            raise StageworkError(
                f"the mask of {examples['id'][row]} has the value {unseen[0]}, "
                f"and the training masks have only {values}."
            )
    names = [
        canonical_label(examples.meta.get("names", {}).get(str(value), str(value)))
        for value in values
    ]
    labels = names if len(set(names)) == len(names) else list(map(str, values))
    return {"labels": labels, "label_counts": counts[values].tolist(), "mask_values": values}
