"""A 3-D scan, at one spacing and with its intensities normalised."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy import ndimage

from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.inputs.volume.boxes import cut, volume
from stagework.inputs.volume.plan import (
    Stride,
    Survey,
    planned_patch,
    planned_spacing,
    planned_strides,
)
from stagework.inputs.volume.settings import VolumeOptions
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table, each

_USUAL_MOST_PATCH = 64  # voxels along an axis
_USUAL_WINDOW = (-1000, 400)
_USUAL_LEVELS = 3
_MARGIN = 1.25  # training cuts a box this much larger, so that turning it brings in real voxels


class VolumeState(InputState):
    channels: int
    channel_files: list[str] = []  # if each channel has a file: the words in their names
    spacing: list[float]
    usual_shape: list[int]
    modality: str | list[str]
    windows: list[list[float] | None] = []  # each channel's intensities, if planned from masks


class VolumeInput(Input[VolumeState, VolumeOptions]):
    state_type = VolumeState
    options_type = VolumeOptions

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[VolumeState, Arrays]:
        options, shapes, spacings = self.options, examples["shape"], examples["spacing"][train]
        channels = int(np.median(shapes[train, 0]))
        _check_channels(examples, channels, "the other scans have")
        extent, spacing = np.median(shapes[train, 1:] * spacings, 0), np.median(spacings, 0)
        modalities = self._modalities(examples, train, channels)
        fields = {key: examples.meta[key] for key in examples.meta.keys() & {"channel_files"}}
        if not self.per_position:  # the model sees a whole scan at once
            spacing = np.maximum(spacing, extent / _USUAL_MOST_PATCH)
        elif "auto" in (options.spacing, options.window):
            survey = Survey.of(examples, train)
            if options.window == "auto":
                fields["windows"] = [survey.window(channel) for channel in range(channels)]
            if options.spacing == "auto":
                spacing = planned_spacing(spacings, extent, survey.smallest)
        if isinstance(options.spacing, tuple):
            spacing = np.array(options.spacing)
        state = VolumeState(
            channels=channels,
            spacing=spacing.tolist(),
            usual_shape=np.rint(extent / spacing).clip(1).astype(int).tolist(),
            modality=modalities if len(set(modalities)) > 1 else modalities[0],
            **fields,
        )
        _say_grid(state)
        return state, {}

    def _modalities(self, examples: Table, train: np.ndarray, channels: int) -> list[str]:
        given = self.options.modality
        if isinstance(given, list) and len(given) != channels:
            raise StageworkError(
                f"tasks.volumes.normalise.modality has {len(given)} values, and the scans have "
                f"{channels} channel(s)."
            )
        if given:
            return _for_each(given, channels)
        by_scan = (
            _for_each(words.split(), channels) for words in each(examples, train, "modality")
        )
        return [Counter(names).most_common(1)[0][0] for names in zip(*by_scan, strict=True)]

    def transform(self, block: Table) -> Columns:
        original = np.array(block["shape"][:, 1:], np.int64)
        shapes = np.rint(original * block["spacing"] / self.state.spacing).clip(1).astype(int)
        scans = []
        for row, shape in enumerate(shapes):
            scan = np.empty((self.state.channels, *shape), np.float16)
            for channel, values in enumerate(block["voxels"][row].reshape(block["shape"][row])):
                scan[channel] = _resampled(self._intensities(values, channel), shape)
            scans.append(scan.ravel())
        spacing = np.array(block["spacing"])
        return {"voxels": scans, "shape": shapes, "own_shape": original, "own_spacing": spacing}

    def _intensities(self, voxels: np.ndarray, channel: int) -> np.ndarray:
        """Normalise one channel. It is copied only once, since it may be large."""
        modality = _for_each(self.state.modality, self.state.channels)[channel]
        if modality == "mri":
            mean = voxels.mean(dtype=np.float64)
            variance = np.mean([np.square(plane - mean).mean() for plane in voxels])
            scaled = voxels - np.float32(mean)
            scaled /= np.float32(max(np.sqrt(variance), 1e-12))
            return scaled
        window: Any = self.options.window
        if window == "auto":
            window = (self.state.windows and self.state.windows[channel]) or _USUAL_WINDOW
        low, high = window if modality == "ct" else (0, 255)
        scaled = voxels - low
        scaled /= high - low
        return scaled.clip(0, 1, out=scaled)

    @cached_property
    def _wanted_patch(self) -> np.ndarray:
        if isinstance(self.options.patch, tuple):
            return np.array(self.options.patch)
        usual = np.array(self.state.usual_shape)
        return planned_patch(usual, np.array(self.state.spacing)) if self.per_position else usual

    @cached_property
    def strides(self) -> list[Stride]:
        """The stride by which each level of a network shrinks the patch."""
        levels = self.options.levels
        if levels == "auto" and self.per_position:
            return planned_strides(self._wanted_patch, np.array(self.state.spacing))
        return [(2, 2, 2)] * ((_USUAL_LEVELS if levels == "auto" else levels) - 1)

    @cached_property
    def step(self) -> np.ndarray:
        """What the sides of a network's input must be multiples of."""
        return np.asarray(np.prod([(1, 1, 1), *self.strides], 0))

    @cached_property
    def patch(self) -> np.ndarray:
        return np.asarray(-(-self._wanted_patch // self.step) * self.step)

    @cached_property
    def training_box(self) -> np.ndarray:
        return np.asarray(self.patch + 2 * np.ceil(self.patch * (_MARGIN - 1) / 2).astype(int))

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        boxes = self.boxes(chunks, "voxels", rows, rng)
        return {"voxels": boxes if rng else boxes.astype(np.float32)}

    def boxes(
        self, chunks: HostChunks, column: str, rows: np.ndarray, rng: BatchRng | None
    ) -> np.ndarray:
        """Cut a box from each row. Every column is cut alike, so a mask moves with its scan."""
        size, boxes = self.training_box if rng else self.patch, []
        for row, centre in zip(rows, self.centres(chunks.table, rows, rng), strict=True):
            boxes.append(cut(volume(chunks.table, column, row), centre - size // 2, size))
            chunks.keep_budget()
        return np.stack(boxes)

    def centres(self, table: Table, rows: np.ndarray, rng: BatchRng | None) -> np.ndarray:
        """Choose each patch's centre: at random when learning a mask, else the scan's centre."""
        shapes = table["shape"][rows]
        if rng is None or not self.per_position:
            return shapes // 2
        centres = (rng.uniform("centre", 3) * shapes).astype(int)
        for index, (chance, which) in enumerate(rng.uniform("foreground", 2).tolist()):
            places = table["foreground"][rows[index]]
            if len(places) and chance < self.options.foreground_share:
                centres[index] = np.unravel_index(places[int(which * len(places))], shapes[index])
        # Keep the patch inside the scan where there is room.
        return centres.clip(
            np.minimum(self.patch // 2, shapes // 2),
            np.maximum(shapes - self.patch // 2, shapes // 2),
        )

    def check_new(self, examples: Table) -> None:
        _check_channels(examples, self.state.channels, "the model takes")

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        usual = np.minimum(self.state.usual_shape, 128)
        sides = np.rint(np.outer([1, 0.7, 1.3], usual)).clip(1).astype(int)
        shapes = np.insert(sides, 0, self.state.channels, 1)
        return {
            "voxels": [rng.uniform(0, 255, shape.prod()).astype(np.float32) for shape in shapes],
            "shape": shapes,
            "spacing": np.tile(self.state.spacing, (len(shapes), 1)),
        }


def _check_channels(examples: Table, wanted: int, whose: str) -> None:
    channels = examples["shape"][:, 0]
    for row in np.flatnonzero(channels != wanted):
        raise StageworkError(
            f"{examples['id'][row]} has {channels[row]} channels, and {whose} {wanted}."
        )


def _say_grid(state: VolumeState) -> None:
    modalities = _for_each(state.modality, state.channels)
    kinds = (
        f"ct from {window[0]:.0f} to {window[1]:.0f}" if modality == "ct" and window else modality
        for modality, window in zip_longest(modalities, state.windows)
    )
    say(
        f"At {' x '.join(f'{size:.3g}' for size in state.spacing)} mm, the median scan has "
        f"{' x '.join(map(str, state.usual_shape))} voxels. Intensities: {listing(kinds, 4)}."
    )


def _for_each(modality: str | Sequence[str], channels: int) -> list[str]:
    given = [modality] if isinstance(modality, str) else list(modality)
    return given * channels if len(given) == 1 else given


def _resampled(voxels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Resample to the shape, overwriting `voxels`."""
    zoom = shape / voxels.shape
    if (zoom == 1).all():
        return voxels
    ndimage.gaussian_filter(voxels, ((1 / zoom - 1) / 2).clip(0), output=voxels)  # against aliasing
    return ndimage.zoom(voxels, zoom, order=1, mode="nearest", grid_mode=True)


INPUT = VolumeInput
