"""Read new scans: files, a table that lists them, or arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from stagework.config.data import ScanSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import Unreadable, listing
from stagework.core.log import say, say_skipped
from stagework.inputs.volume.cases import Case, read_case
from stagework.inputs.volume.input import VolumeState
from stagework.inputs.volume.layout import find_scans, with_masks
from stagework.inputs.volume.scans import Scan, Stored, upright
from stagework.sources.arrays import is_array_file
from stagework.sources.files import SourceFile, is_path
from stagework.supervised.file_predictor import FilePredictor, check_filled
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.predictor import Examples, values_of_usable
from stagework.supervised.volumes.labels import channels_among
from stagework.supervised.volumes.reader import from_arrays, scan_columns

_NEEDED = ("id", "voxels", "shape", "spacing", "affine")
_BLOCK_BYTES = 1 << 26


class Predictor(FilePredictor):
    kind = "scan"
    options = ("channels",)

    @property
    def _state(self) -> VolumeState:
        return self.network.inputs[""].state

    @property
    def _channels(self) -> Sequence[str]:
        return self._state.channel_files if len(self._state.channel_files) > 1 else ()

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        entries = self.listed(new)
        if getattr(new.given, "ndim", 0) == 3:
            entries = iter([Entry(0, [new.given])])
        if entries is None and not (new.are_files or all(map(is_path, new.items))):
            entries = (Entry(index, [item]) for index, item in enumerate(new.items))
        if entries is None:
            yield from self._from_files(new)
        for number, entry in enumerate(entries or ()):
            read = partial(self._from_cells, entry.value, new)
            yield entry if entry.error else self._entry(entry, str(number), read)

    def _entry(self, entry: Entry, name: str, read: Callable[[], Scan]) -> Entry:
        """Read the scan. Its mask is written under `name`."""
        try:
            scan = read()
        except Unreadable as error:
            return entry._replace(value=None, error=str(error))
        for note in scan.notes:
            say(f"Warning: {entry.id}: {note}")
        return self._checked(entry._replace(value=scan_columns(name, scan)))

    def _checked(self, entry: Entry) -> Entry:
        channels, wanted = entry.value["shape"][0, 0], self._state.channels
        if channels == wanted:
            return entry
        names = listing(self._state.channel_files)
        advice = f": a file each for {names}, or for those in -S channels=[…]" * bool(names)
        reason = f"it has {channels} channels, and the model takes {wanted}{advice}"
        return entry._replace(value=None, error=reason)

    def _from_cells(self, cells: list[Any], new: NewInputs) -> Scan:
        if getattr(cells[0], "ndim", 0) in (3, 4):
            voxels = np.concatenate([np.array(cell, ndmin=4) for cell in cells])
            return upright(Stored(np.moveaxis(voxels, 0, 3), np.eye(4)))
        for cell in cells:
            check_filled(cell)
        # Content is taken only as NIfTI, since the other formats can name a file to read.
        files = [[SourceFile(path.name, path)] for path in (new.file(c, ".nii") for c in cells)]
        names = self._channels if len(files) > 1 else [""]
        return _read(Case("", dict(zip(names, files, strict=True))))

    def _from_files(self, new: NewInputs) -> Iterator[Entry]:
        source, pattern = new.source, self.settings.ingest.mask
        with mistakes_in("the options"):
            given = validate(ScanSettings, new.options).channels
        for scan in from_arrays(source, source.skips):
            yield self._checked(Entry(scan["id"][0], scan))
        scans, masks = find_scans(source, pattern)
        channels = given or channels_among(scans, self._state.channel_files)
        layout = with_masks(scans, masks, channels, pattern)
        for name, _, reason in source.skips.entries:
            say_skipped(name, reason)
        used, why = layout.files, "it is a mask, or no scan, or in no set of the model's channels"
        for file in source.files:
            if not (file in used or is_array_file(file) or file.ending in (".raw", ".zraw")):
                say_skipped(file.name, why)
        places = {file: place for place, file in enumerate(source.files)}
        for case in sorted(layout.cases, key=lambda case: min(map(places.__getitem__, case.files))):
            read = partial(_read, Case(case.name, case.channels))
            yield self._entry(Entry(case.name), case.name, read)

    def share_of_block(self, entry: Entry) -> float:
        most = 1 if self.network.labels.per_position else self.network.batch_size
        return max(1 / most, entry.value["voxels"][0].nbytes / _BLOCK_BYTES)

    def examples(self, block: list[Entry]) -> Examples:
        scans = values_of_usable(block)
        parts = {name: [scan[name] for scan in scans] for name in _NEEDED}
        for scan in scans:
            scan.clear()  # a large scan must go before the next is read
        return {
            name: np.concatenate(part) if isinstance(part[0], np.ndarray) else list(chain(*part))
            for name, part in parts.items()
        }


def _read(case: Case) -> Scan:
    return read_case(case)[0]
