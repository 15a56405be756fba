"""Scans with masks or with labels, from NIfTI, DICOM or `.npz`."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.files import read_json
from stagework.core.hashing import stable_hash
from stagework.io.imaging.arrays import is_array_file, labelled_arrays, read_arrays
from stagework.io.imaging.cases import Case, find_scans, pairing_keys, read_case
from stagework.io.imaging.label_tables import (
    Labelled,
    is_label_table,
    label_cells,
    read_labels,
    with_neighbours,
)
from stagework.io.imaging.scans import Scan
from stagework.io.labels.column import LabelCells, LabelColumn
from stagework.io.sources.downloads import Download
from stagework.io.sources.files import Source, open_source
from stagework.io.sources.parallel import parse_all
from stagework.io.sources.skips import Skips
from stagework.tasks.volumes.data_settings import DataSections
from stagework.tasks.volumes.toy import write_toy

HIPPOCAMPUS = Download(
    "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar",
    "md5:9d24dba78a72977dbd1d2e110310f31b",
)
VESSEL = Download(
    "https://zenodo.org/records/10519652/files/vesselmnist3d.npz?download=1",
    "md5:b41fd4f7e7e2feedddb201585ecafa1b",
)
_AIR = -500  # only Hounsfield units go below this


def scan_columns(name: str, scan: Scan, modality: str | None = None) -> dict[str, Any]:
    is_ct = scan.voxels.min() < _AIR if scan.is_ct is None else scan.is_ct
    return {
        "id": [name],
        "fingerprint": [stable_hash(scan.voxels.tobytes())],
        "voxels": [scan.voxels.ravel()],
        "shape": np.array([scan.voxels.shape]),
        "spacing": scan.spacing[None],
        "affine": scan.affine[None],
        "modality": [modality or ("ct" if is_ct else "mri")],
    }


def from_arrays(source: Source, column: LabelColumn | None = None) -> Iterator[dict[str, Any]]:
    arrays = read_arrays(source, column) if column else labelled_arrays(source, labelled=False)
    for file, volumes, labels in arrays:
        if len(volumes.shape) != 4:
            raise StageworkError(f"{file} has the shape {volumes.shape}, not (scans, x, y, z).")
        for index, (voxels, label) in enumerate(
            zip(chain.from_iterable(volumes.blocks()), labels, strict=True)
        ):
            if label is None:
                continue
            scan = Scan(voxels[None].astype(np.float32), np.ones(3), np.eye(4))
            columns = scan_columns(
                f"{file}:{index}", scan, "bytes" if volumes.dtype == np.uint8 else None
            )
            truth = {"label": [label], "stratum": [label]} if column else {}
            yield {**columns, "file": [file], **truth}


class Reader(task.Reader[DataSections]):
    named_sets = {
        "hippocampus": lambda: open_source(HIPPOCAMPUS.fetch()),
        "vessel": lambda: open_source(VESSEL.fetch()),
    }

    def write_toy(self, folder: Path) -> None:
        write_toy(folder)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        source, labels = (
            with_neighbours(source),
            LabelColumn(self.settings.ingest, "volumes", skips),
        )
        if any(map(is_array_file, source.files)):
            yield from from_arrays(source, labels)
        else:
            yield from self._from_files(source, labels, skips)
        self.meta |= labels.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """The labels as they are saved, unless the scans have masks."""
        if not find_scans(source := with_neighbours(source))[1]:
            yield from label_cells(source, self.settings.ingest, labels)

    def _from_files(
        self, source: Source, labels: LabelColumn, skips: Skips
    ) -> Iterator[Mapping[str, Any]]:
        scans, masks = find_scans(source)
        if not scans:
            raise StageworkError(
                "data: there is no scan here. Give NIfTI files, DICOM series or an .npz file."
            )
        if (not masks or labels.kind != "class") and any(map(is_label_table, source.files)):
            entries = list(read_labels(source, scans, self.settings.ingest, labels, skips))
            cases = [Case(entry.name, scans[entry.name]) for entry in entries]
            for name, _ in masks.values():
                skips.left_out(name, f"it is a mask, and label_kind is {labels.kind}")
        elif labels.kind != "class":
            raise StageworkError(
                f"tasks.volumes.ingest.label_kind: {labels.kind} needs a table of paths and "
                "labels, and the data has none. Add one beside the scans, or set it to class."
            )
        else:
            cases = list(_with_masks(scans, masks, skips))
            entries = [Labelled(case.name, "", "", "") for case in cases]
            self._read_description(source)

        for entry, parsed in zip(entries, parse_all(read_case, cases, ahead=2), strict=True):
            if isinstance(parsed, Unreadable):
                skips.failed(entry.name, parsed)
                continue
            scan, mask = parsed
            named = re.search(self.settings.ingest.patient, entry.name)
            yield {
                **scan_columns(entry.name, scan),
                "file": [f"{entry.table}/{entry.name}".lstrip("/")],
                "group": [
                    entry.group or scan.patient or (named.group().lower() if named else entry.name)
                ],
                **(
                    {"label": [entry.label], "stratum": [entry.label]}
                    if mask is None
                    else {"mask": [mask.ravel()]}
                ),
            }

    def _read_description(self, source: Source) -> None:
        """The class names in a Decathlon or nnU-Net `dataset.json`."""
        for file in source.files:
            if file.path.name == "dataset.json":
                description = read_json(file.path)
                labels = description.get("labels") if isinstance(description, dict) else None
                pairs = (
                    (map(str, pair) for pair in labels.items()) if isinstance(labels, dict) else ()
                )
                self.meta["names"] = dict((a, b) if a.isdecimal() else (b, a) for a, b in pairs)


def _with_masks(
    scans: dict[str, list[Path]], masks: dict[str, tuple[str, Path]], skips: Skips
) -> Iterator[Case]:
    for name, files in scans.items():
        mask = next((masks.pop(key)[1] for key in pairing_keys(name) if key in masks), None)
        if mask is None and "imagesTs/" in name:
            skips.left_out(name, "it is a test scan that is published without its mask")
        else:
            yield Case(name, files, mask, needs_mask=True)
    for name, _ in masks.values():
        skips.bad(name, "it is a mask without its scan")
