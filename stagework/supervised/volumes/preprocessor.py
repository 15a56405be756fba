"""Scans at one spacing, with their intensities normalised."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from stagework import task
from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.inputs.volume.plan import Survey, planned_spacing
from stagework.store.columns import Table, each
from stagework.store.identity import OUTLINED
from stagework.store.normaliser import Normaliser
from stagework.supervised.volumes.data_settings import USUAL_MOST_PATCH, USUAL_WINDOW, DataSections
from stagework.targets.labels import fit_labels, label_columns
from stagework.targets.masks.labels import fit_masks, mask_columns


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
        modalities = self._modalities(examples, train, channels)
        if "mask" in examples:
            facts = fit_masks(examples, train, held_out) | {"smooth_masks": True}
            if "auto" in (settings.spacing, settings.window):
                survey = Survey.of(examples, train)
            if settings.window == "auto":
                facts["windows"] = [survey.window(own) for own in range(channels)]
            if settings.spacing == "auto":
                spacing = planned_spacing(examples["spacing"][train], extent, survey.smallest)
        else:
            facts = fit_labels(examples, train, held_out)
            # A model of a label sees a whole scan at once.
            spacing = np.maximum(spacing, extent / USUAL_MOST_PATCH)
        if isinstance(settings.spacing, tuple):
            spacing = np.array(settings.spacing)
        if "channel_files" in examples.meta:
            facts["channel_files"] = examples.meta["channel_files"]
        shape = np.rint(extent / spacing).clip(1).astype(int)
        _say_grid(spacing, shape, modalities, facts)
        return Normaliser(
            {
                **facts,
                "channels": channels,
                "spacing": spacing.tolist(),
                "usual_shape": shape.tolist(),
                "modality": modalities if len(set(modalities)) > 1 else modalities[0],
            }
        )

    def _modalities(self, examples: Table, train: np.ndarray, channels: int) -> list[str]:
        given = self.settings.normalise.modality
        if isinstance(given, list) and len(given) != channels:
            raise StageworkError(
                f"tasks.volumes.normalise.modality has {len(given)} values, and the scans have "
                f"{channels} channel(s)."
            )
        if given:
            return _for_each(given, channels)
        found = (_for_each(own.split(), channels) for own in each(examples, train, "modality"))
        return [Counter(own).most_common(1)[0][0] for own in zip(*found, strict=True)]

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        facts = normaliser.facts

        def transform_scan(block: Table, row: int) -> dict[str, Any]:
            voxels = block["voxels"][row].reshape(block["shape"][row])
            own = np.array(voxels.shape[1:])
            shape = np.rint(own * block["spacing"][row] / facts["spacing"]).clip(1).astype(int)
            result = np.empty((len(voxels), *shape), np.float16)
            for channel, values in enumerate(voxels):
                result[channel] = _resampled(self._intensities(values, facts, channel), shape)
            columns = {"voxels": result.ravel(), "shape": shape, "own_shape": own}
            if "mask" in block:
                mask = block["mask"][row].reshape(own)
                columns |= mask_columns(mask, shape, facts["mask_values"])
            if OUTLINED in block:
                columns[OUTLINED] = np.isin(facts["mask_values"], [0, *block[OUTLINED][row]])
            return columns

        def transform(block: Table) -> dict[str, Any]:
            scans = [transform_scan(block, row) for row in range(len(block))]
            columns = {name: [scan[name] for scan in scans] for name in scans[0]}
            return {
                **columns,
                "shape": np.array(columns["shape"]),
                "own_shape": np.array(columns["own_shape"]),
                "own_spacing": np.array(block["spacing"]),
                **({OUTLINED: np.array(columns[OUTLINED])} if OUTLINED in columns else {}),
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

    def _intensities(self, voxels: np.ndarray, facts: dict[str, Any], channel: int) -> np.ndarray:
        """Make one copy of the channel and no more, since it may be large."""
        modality = _for_each(facts["modality"], facts["channels"])[channel]
        if modality == "mri":
            mean = voxels.mean(dtype=np.float64)
            variance = np.mean([np.square(plane - mean).mean() for plane in voxels])
            scaled = voxels - np.float32(mean)
            scaled /= np.float32(max(np.sqrt(variance), 1e-12))
            return scaled
        window: Any = self.settings.normalise.window
        if window == "auto":
            window = ("windows" in facts and facts["windows"][channel]) or USUAL_WINDOW
        low, high = window if modality == "ct" else (0, 255)
        scaled = voxels - low
        scaled /= high - low
        return scaled.clip(0, 1, out=scaled)


def _say_grid(
    spacing: np.ndarray, shape: np.ndarray, modalities: list[str], facts: dict[str, Any]
) -> None:
    windows = facts.get("windows", [None] * len(modalities))
    kinds = (
        f"ct from {window[0]:.0f} to {window[1]:.0f}" if modality == "ct" and window else modality
        for modality, window in zip(modalities, windows, strict=True)
    )
    say(
        f"At {' x '.join(f'{own:.3g}' for own in spacing)} mm, the median scan has "
        f"{' x '.join(map(str, shape))} voxels. Intensities: {', '.join(kinds)}."
    )


def _for_each(modality: str | Sequence[str], channels: int) -> list[str]:
    given = [modality] if isinstance(modality, str) else list(modality)
    return given * channels if len(given) == 1 else given


def _resampled(voxels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """It overwrites `voxels`."""
    zoom = shape / voxels.shape
    if (zoom == 1).all():
        return voxels
    ndimage.gaussian_filter(voxels, ((1 / zoom - 1) / 2).clip(0), output=voxels)  # against aliasing
    return ndimage.zoom(voxels, zoom, order=1, mode="nearest", grid_mode=True)
