"""Masks, or labels, for new scans."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.data import ScanSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import Unreadable, listing
from stagework.core.files import write_csv
from stagework.core.log import say, say_skipped
from stagework.inputs.volume.boxes import cut, volume
from stagework.inputs.volume.cases import Case, read_case
from stagework.inputs.volume.layout import find_scans, with_masks
from stagework.inputs.volume.scan_names import mask_name
from stagework.inputs.volume.scans import Scan, write_nifti
from stagework.sources.arrays import is_array_file
from stagework.sources.files import Source, input_source
from stagework.store.columns import Table
from stagework.store.labels import spelt_labels
from stagework.supervised.predictor import Arrays, Examples, TargetPredictor
from stagework.supervised.volumes.labels import channels_among
from stagework.supervised.volumes.reader import from_arrays, scan_columns
from stagework.targets.masks.segmenting import window_of

_NEEDED = ("id", "voxels", "shape", "spacing")
_LEGEND = "mask_values.csv"
_BLOCK_BYTES = 1 << 26


class Predictor(TargetPredictor):
    options = ("channels",)

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source = input_source(inputs)
        with mistakes_in("the options"):
            given = validate(ScanSettings, options).channels
        files = _from_files(source, self.settings.ingest.mask, given, self.facts)
        scans = filter(self._suits, chain(from_arrays(source, source.skips), files))
        if "mask_values" in self.facts:
            legend = list(zip(self.facts["mask_values"], spelt_labels(self.facts), strict=True))
            for scan in scans:
                path = output / mask_name(scan["id"][0])
                write_nifti(path, self.network.mask(scan), scan["affine"][0])
                if legend:  # with the first mask
                    header = ["value", "structure"]
                    write_csv(output / _LEGEND, header, legend)
                    legend.clear()
                yield {"id": scan.pop("id"), "output": [str(path)]}
                scan.clear()  # before the next is read
            return
        while block := _next_block(scans, self.network.batch_size):
            columns = _joined(block)
            yield {"id": columns["id"], **self.network.answers(columns)}

    def _suits(self, scan: dict[str, Any]) -> bool:
        found, wanted = scan["shape"][0, 0], self.facts["channels"]
        if found != wanted:
            names = listing(self.facts.get("channel_files", []))
            advice = f": a file each for {names}, or for those in -S channels=[…]" * bool(names)
            reason = f"it has {found} channels, and the model takes {wanted}{advice}"
            say_skipped(scan["id"][0], reason)
        return bool(found == wanted)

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

    def synthetic_examples(self, rng: np.random.Generator) -> Examples:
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


def _next_block(scans: Iterator[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    block = []
    for scan in scans:
        block.append(scan)
        if len(block) == most or sum(own["voxels"][0].nbytes for own in block) > _BLOCK_BYTES:
            break
    return block


def _from_files(
    source: Source, pattern: str | None, given: Sequence[str] | None, facts: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    scans, masks = find_scans(source, pattern)
    channels = given or channels_among(scans, facts.get("channel_files", []))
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
