"""Read new recordings: files, a table that lists them, or samples with their rate."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.core.log import say, say_skipped
from stagework.inputs.audio.files import (
    RATE,
    Recording,
    as_recording,
    one_channel,
    read_recording,
)
from stagework.inputs.audio.input import sound_columns
from stagework.sources.files import is_path
from stagework.sources.tables.rows import is_blank
from stagework.supervised.audio.reader import CUT_SHORT, is_recording
from stagework.supervised.file_predictor import FilePredictor, check_filled
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.predictor import Examples, values_of_usable

_BLOCK_SECONDS = 600


class Predictor(FilePredictor):
    kind = "audio"

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        for entry in self._found(new):
            try:
                entry = entry if entry.error else entry._replace(value=self._read(entry.value, new))
            except Unreadable as error:
                entry = entry._replace(value=None, error=str(error))
            if not entry.error and entry.value.is_cut:
                say(f"Warning: {entry.id}: {CUT_SHORT}")
            yield entry

    def _found(self, new: NewInputs) -> Iterator[Entry]:
        if (listed := self.listed(new)) is not None:
            for entry in listed:
                yield entry if entry.error else entry._replace(value=entry.value[0])
        elif new.are_files:
            for file in new.source.files:
                if is_recording(file) or len(new.source.files) == 1:
                    yield Entry(file.name, file.path)
                else:
                    say_skipped(file.name, "not a recording")
        else:
            paths = [Path(item).expanduser().absolute() for item in new.items if is_path(item)]
            root = os.path.commonpath([path.parent for path in paths] or [Path()])
            for index, item in enumerate(new.items):
                name = os.path.relpath(Path(item).expanduser(), root) if is_path(item) else index
                yield Entry(name, "" if is_blank(item) else item)

    def _read(self, cell: Any, new: NewInputs) -> Recording:
        check_filled(cell)
        if new.are_uploads or isinstance(cell, bytes) or is_path(cell):
            return read_recording(new.file(cell), self.settings.ingest.max_seconds)
        match cell:
            case (np.ndarray() as samples, int(rate)) if rate > 0 and samples.ndim in (1, 2):
                scale = np.iinfo(samples.dtype).max if samples.dtype.kind == "i" else 1
                channels = np.atleast_2d(samples / scale)
                is_upright = len(channels) > channels.shape[1]
                return as_recording(one_channel(channels if is_upright else channels.T), rate)
        raise Unreadable("it is neither a file nor a pair of samples and their rate")

    def share_of_block(self, entry: Entry) -> float:
        return max(1 / self.network.batch_size, len(entry.value.samples) / RATE / _BLOCK_SECONDS)

    def examples(self, block: list[Entry]) -> Examples:
        return sound_columns(values_of_usable(block))
