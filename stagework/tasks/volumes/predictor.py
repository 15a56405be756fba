"""Masks, or labels, for new scans."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.core.log import say, say_skipped
from stagework.inference.files import input_source, output_path
from stagework.inference.network import Arrays, Examples, TargetPredictor
from stagework.io.imaging.arrays import is_array_file
from stagework.io.imaging.cases import Case, find_scans, mask_name, read_case
from stagework.io.imaging.scans import Scan, write_nifti
from stagework.io.sources.files import Source
from stagework.runtime.windows import cut, volume
from stagework.store.columns import Table
from stagework.targets.masks.segmenting import window_of
from stagework.tasks.volumes.reader import from_arrays, scan_columns

_NEEDED = ("id", "voxels", "shape", "spacing")


class Predictor(TargetPredictor):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source = input_source(inputs)
        scans = _scans(source, self.facts["channels"])
        if "mask_values" in self.facts:
            for scan in scans:
                path = output_path(output, mask_name(scan["id"][0]), source.files)
                write_nifti(path, self.network.mask(scan), scan["affine"][0])
                yield {"id": scan["id"], "output": [str(path)]}
            return
        while block := list(islice(scans, self.network.batch_size)):
            columns = _joined(block)
            yield {"id": columns["id"], **self.network.answers(columns)}

    @staticmethod
    def arrays(plan: Mapping[str, Any], table: Table, rows: np.ndarray) -> Arrays:
        """The box at each scan's centre: the patch, or for masks a window of the largest scan."""
        shapes = table["shape"][rows]
        size = np.array(window_of(shapes.max(0), plan) if "mask_values" in plan else plan["patch"])
        starts = shapes // 2 - size // 2
        boxes = [
            cut(volume(table, "voxels", row), start, size)
            for row, start in zip(rows, starts, strict=True)
        ]
        return {"voxels": np.stack(boxes).astype(np.float32)}

    def made_up(self, rng: np.random.Generator) -> Examples:
        scans, spacing = [], np.array(self.facts["spacing"])
        for share in (1, 0.7, 1.3):
            shape = np.rint(share * np.minimum(self.facts["usual_shape"], 128)).clip(1).astype(int)
            voxels = rng.uniform(0, 255, (self.facts["channels"], *shape)).astype(np.float32)
            scans.append(scan_columns("", Scan(voxels, spacing, np.eye(4))))
        return _joined(scans)


def _joined(scans: list[dict[str, Any]]) -> dict[str, Any]:
    parts = {name: [scan[name] for scan in scans] for name in _NEEDED}
    return {
        name: np.concatenate(own) if isinstance(own[0], np.ndarray) else list(chain(*own))
        for name, own in parts.items()
    }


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
