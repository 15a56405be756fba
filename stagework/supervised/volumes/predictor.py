"""Predict masks or labels for new scans."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.data import ScanSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import Unreadable, listing
from stagework.core.log import say, say_skipped
from stagework.inputs.volume.cases import Case, read_case
from stagework.inputs.volume.input import VolumeState
from stagework.inputs.volume.layout import find_scans, with_masks
from stagework.sources.arrays import is_array_file
from stagework.sources.files import Source, input_source
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.volumes.labels import channels_among
from stagework.supervised.volumes.reader import from_arrays, scan_columns

_NEEDED = ("id", "voxels", "shape", "spacing", "affine")
_BLOCK_BYTES = 1 << 26


class Predictor(TargetPredictor):
    options = ("channels",)

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source = input_source(inputs)
        with mistakes_in("the options"):
            given = validate(ScanSettings, options).channels
        files = _from_files(source, self.settings.ingest.mask, given, self._state.channel_files)
        scans = filter(self._suits, chain(from_arrays(source, source.skips), files))
        most = 1 if self.network.labels.per_position else self.network.batch_size
        while block := _next_block(scans, most):
            columns = _joined(block)
            yield {"id": columns["id"], **self.network.answers(columns, output)}
            for scan in (*block, columns):
                scan.clear()  # before the next is read

    @property
    def _state(self) -> VolumeState:
        return self.network.inputs[""].state

    def _suits(self, scan: dict[str, Any]) -> bool:
        channels, wanted = scan["shape"][0, 0], self._state.channels
        if channels != wanted:
            names = listing(self._state.channel_files)
            advice = f": a file each for {names}, or for those in -S channels=[…]" * bool(names)
            reason = f"it has {channels} channels, and the model takes {wanted}{advice}"
            say_skipped(scan["id"][0], reason)
        return bool(channels == wanted)


def _joined(scans: list[dict[str, Any]]) -> dict[str, Any]:
    parts = {name: [scan[name] for scan in scans] for name in _NEEDED}
    return {
        name: np.concatenate(values) if isinstance(values[0], np.ndarray) else list(chain(*values))
        for name, values in parts.items()
    }


def _next_block(scans: Iterator[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    block = []
    for scan in scans:
        block.append(scan)
        if len(block) == most or sum(kept["voxels"][0].nbytes for kept in block) > _BLOCK_BYTES:
            break
    return block


def _from_files(
    source: Source, pattern: str | None, given: Sequence[str] | None, trained: Sequence[str]
) -> Iterator[dict[str, Any]]:
    scans, masks = find_scans(source, pattern)
    channels = given or channels_among(scans, trained)
    layout = with_masks(scans, masks, channels, pattern)
    for name, _, reason in source.skips.entries:
        say_skipped(name, reason)
    used = layout.files
    for file in source.files:
        if file not in used and not is_array_file(file) and file.ending not in (".raw", ".zraw"):
            say_skipped(file.name, "it is a mask, or no scan, or in no set of the model's channels")
    for case in layout.cases:
        try:
            yield _read(Case(case.name, case.channels))
        except Unreadable as error:
            say_skipped(case.name, str(error))


def _read(case: Case) -> dict[str, Any]:
    scan = read_case(case)[0]
    for note in scan.notes:
        say(f"Warning: {case.name}: {note}")
    return scan_columns(case.name, scan)
