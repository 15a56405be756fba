"""Masks, or labels, for new scans."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable
from stagework.core.log import say, say_skipped
from stagework.inference.files import input_source, output_path
from stagework.io.imaging.arrays import is_array_file
from stagework.io.imaging.cases import Case, find_scans, mask_name, read_case
from stagework.io.imaging.scans import write_nifti
from stagework.io.sources.files import Source
from stagework.tasks.volumes.reader import from_arrays, scan_columns
from stagework.tasks.volumes.settings import Settings

_NEEDED = ("id", "voxels", "shape", "spacing")


class Predictor(task.Predictor[Settings]):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source = input_source(inputs)
        scans = _scans(source, self.learner.normaliser.facts["channels"])
        if self.learner.segments:
            for scan in scans:
                path = output_path(output, mask_name(scan["id"][0]), source.files)
                classes = self.learner.segment(self.model, self.chunks(scan), 0)
                write_nifti(path, self.learner.target.mask_values(classes), scan["affine"][0])
                yield {"id": scan["id"], "output": [str(path)]}
            return
        while block := list(islice(scans, self.learner.score_batch_size)):
            columns = {name: _joined([scan[name] for scan in block]) for name in _NEEDED}
            predictions = self.learner.predict_rows(self.model, self.chunks(columns))
            yield {"id": columns["id"], **self.learner.target.columns(predictions)}


def _joined(parts: list[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts))


def _scans(source: Source, channels: int) -> Iterator[dict[str, Any]]:
    for scan in chain(from_arrays(source, source.skips), _from_files(source)):
        if (found := scan["shape"][0, 0]) == channels:
            yield scan
        else:
            say_skipped(scan["id"][0], f"it has {found} channels, and the model takes {channels}")


def _from_files(source: Source) -> Iterator[dict[str, Any]]:
    scans = find_scans(source)[0]
    used = set(chain(*scans.values()))
    for name, _, reason in source.skips.entries:
        say_skipped(name, reason)
    for file in source.files:
        if file not in used and not is_array_file(file):
            say_skipped(file.name, "it is a mask, or not a scan in NIfTI or DICOM")
    for name, files in scans.items():
        try:
            scan = read_case(Case(name, files))[0]
        except Unreadable as error:
            say_skipped(name, str(error))
            continue
        for note in scan.notes:
            say(f"Warning: {name}: {note}")
        yield scan_columns(name, scan)
