"""Read labelled recordings from a folder for each class, or from a table of paths."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable
from stagework.core.hashing import files_hash, stable_hash
from stagework.inputs.audio.files import ENDINGS, UNSUPPORTED, read_recording, write_recording
from stagework.inputs.audio.input import sound_columns
from stagework.sources.embedded_files import with_embedded_files
from stagework.sources.file_labels import FileLabels
from stagework.sources.files import Source, SourceFile
from stagework.sources.label_tables import is_label_table, with_neighbours
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.sources.split_lists import in_listed_splits, is_split_list
from stagework.store.identity import SAVED_HASH
from stagework.store.other_cells import OTHER_CELLS
from stagework.store.splits import GIVEN_SPLIT
from stagework.supervised.audio.data_settings import DataSections

CUT_SHORT = "only its start is used, since it is longer than tasks.audio.ingest.max_seconds."


def is_recording(file: SourceFile) -> bool:
    return file.ending in (*ENDINGS, *UNSUPPORTED)


def _recordings(source: Source) -> dict[str, SourceFile]:
    return {file.name: file for file in source.files if is_recording(file)}


class Reader(task.Reader[DataSections]):
    def write_toy(self, folder: Path) -> None:
        rng, rate = np.random.default_rng(0), 8000
        for name, slope in {"falling": -0.6, "rising": 0.6, "steady": 0}.items():
            for number in range(40):
                time = np.linspace(-0.5, 0.5, rng.integers(4000, 8000))
                phase = np.cumsum(rng.uniform(400, 1200) * (1 + slope * time)) / rate
                sound = 0.4 * np.sin(2 * np.pi * phase) + rng.normal(0, 0.05, len(time))
                write_recording(folder / name / f"{number + 1:02}.wav", sound, rate)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        source, settings = with_embedded_files(with_neighbours(source)), self.settings.ingest
        column, files = LabelColumn(settings, "audio", skips, self.model_facts), _recordings(source)
        for file in source.files:
            if file.name not in files and not (is_label_table(file) or is_split_list(file)):
                skips.left_out(file.name, "not a recording")
        labels = FileLabels(source, files, settings, column, "recordings")
        entries = in_listed_splits(labels.read(skips), source, skips)
        self.meta |= labels.meta
        paths = [files[entry.name].path for entry in entries]
        read = partial(read_recording, most_seconds=settings.max_seconds)
        for entry, path, sound in zip(entries, paths, parse_all(read, paths, 2), strict=True):
            if isinstance(sound, Unreadable):
                entry.failed(sound, skips, column)
                continue
            if sound.is_cut:
                skips.notes.warn(CUT_SHORT, entry.name)
            skips.used(entry.name)
            yield {
                "file": [entry.file],
                "id": [entry.name],
                "label": [entry.label],
                "stratum": [entry.label],
                GIVEN_SPLIT: np.array([entry.split], np.int8),
                "fingerprint": [stable_hash(sound.samples.tobytes())],
                SAVED_HASH: [files_hash(path)],
                OTHER_CELLS: [entry.others],
                **sound_columns([sound]),
            }
        self.meta |= column.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless folders give them."""
        source = with_embedded_files(with_neighbours(source))
        files = _recordings(source)
        yield from FileLabels(source, files, self.settings.ingest, labels, "recordings").cells()

    def draft_manifest(self, source: Source) -> tuple[list[str], list[str]]:
        return list(_recordings(source)), ["label"]
