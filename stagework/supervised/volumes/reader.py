"""Read scans with masks or with labels, from NIfTI, NRRD, MetaImage, DICOM or `.npz`."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.files import write_json
from stagework.core.hashing import buffer_hash
from stagework.inputs.volume.cases import Case, read_case
from stagework.inputs.volume.layout import find_scans
from stagework.inputs.volume.scans import SCAN_ENDING, Scan, write_nifti
from stagework.sources.arrays import array_label_cells, has_arrays, labelled_arrays, read_arrays
from stagework.sources.downloads import Download
from stagework.sources.files import Source, SourceFile, open_source
from stagework.sources.label_tables import with_neighbours
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.parallel import parse_all, parse_here
from stagework.sources.skips import Skips
from stagework.sources.tables.rows import as_text
from stagework.store.identity import OUTLINED, VOID
from stagework.store.other_cells import DICOM_PATIENT, OTHER_CELLS, pack
from stagework.store.splits import GIVEN_SPLIT
from stagework.supervised.items import write_scan_item
from stagework.supervised.volumes.data_settings import DataSections
from stagework.supervised.volumes.labels import ScanLabels
from stagework.supervised.volumes.structures import Structures, read_description

_SCANS = 20
HIPPOCAMPUS = Download(
    "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar",
    "md5:9d24dba78a72977dbd1d2e110310f31b",
)
VESSEL = Download(
    "https://zenodo.org/records/10519652/files/vesselmnist3d.npz?download=1",
    "md5:b41fd4f7e7e2feedddb201585ecafa1b",
)
_AIR = -500  # only Hounsfield units go below this
_LARGE_BYTES = 1 << 23  # of a case's files. Several processes would hold several such scans


def write_toy(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(_SCANS):
        shape = rng.integers(14, 20, 3)
        mask = np.zeros(shape, np.uint8)
        for label, along in ((1, 0.3), (2, 0.7)):
            centre = shape * [along, 0.5, 0.5] + rng.uniform(-1, 1, 3)
            mask[
                np.linalg.norm(np.moveaxis(np.indices(mask.shape), 0, 3) - centre, axis=3)
                < rng.uniform(3, 4)
            ] = label
        voxels = np.array([100, 160, 40])[mask] + rng.normal(0, 15, shape)
        for kind, values in (("imagesTr", voxels.astype(np.float32)), ("labelsTr", mask)):
            write_nifti(folder / kind / f"scan_{number + 1:02}.nii.gz", values, np.eye(4))
    write_json(folder / "dataset.json", {"labels": {"0": "background", "1": "bright", "2": "dark"}})


def scan_columns(name: str, scan: Scan, modality: str | None = None) -> dict[str, Any]:
    """Make a scan's columns. `modality` has a word for each channel, or one for all."""
    are_ct = [
        scan.is_ct.get(number, channel.min() < _AIR) for number, channel in enumerate(scan.voxels)
    ]
    words = ["ct" if is_ct else "mri" for is_ct in are_ct]
    return {
        "id": [name],
        "fingerprint": [buffer_hash(scan.voxels.ravel().data)],
        "voxels": [scan.voxels.ravel()],
        "shape": np.array([scan.voxels.shape]),
        "spacing": scan.spacing[None],
        "affine": scan.affine[None],
        "modality": [modality or " ".join(words if len(set(words)) > 1 else words[:1])],
    }


def from_arrays(
    source: Source, skips: Skips, column: LabelColumn | None = None
) -> Iterator[dict[str, Any]]:
    arrays = (
        read_arrays(source, column, skips)
        if column
        else labelled_arrays(source, labelled=False, skips=skips)
    )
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

    def write_item(self, item: dict[str, Any], start: Path) -> dict[str, Any]:
        return write_scan_item(item, start)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        source = with_neighbours(source)
        labels = LabelColumn(self.settings.ingest, "volumes", skips, self.model_facts)
        if has_arrays(source, _is_scan):
            yield from from_arrays(source, skips, labels)
        else:
            yield from self._from_files(source, labels, skips)
        self.meta |= labels.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless the scans have masks."""
        if has_arrays(source := with_neighbours(source), _is_scan):
            yield from array_label_cells(source, labels)
        else:
            yield from ScanLabels(source, self.settings.ingest, labels).cells()

    def draft_manifest(self, source: Source) -> tuple[list[str], list[str]]:
        return list(find_scans(source, self.settings.ingest.mask)[0]), ["label", "mask"]

    def _from_files(
        self, source: Source, column: LabelColumn, skips: Skips
    ) -> Iterator[Mapping[str, Any]]:
        settings, facts = self.settings.ingest, self.model_facts
        trained = facts.get("channel_files", []) if facts else None
        labels = ScanLabels(source, settings, column, trained)
        entries = labels.read(skips)
        self.meta |= labels.tables.meta
        cases, channels = [case for _, case in entries], labels.layout.channels
        description = read_description(source, skips)
        ignored = description.ignored if description else None
        said_ct = description.ct_channels(channels) if description else {}
        structures = Structures(cases, description, facts)
        by_array = settings.mask_alignment == "array"
        read = partial(read_case, by_array=by_array, structures=structures.values)
        sizes = (sum(file.path.stat().st_size for file in case.files) for case in cases)
        is_large = max(sizes, default=0) > _LARGE_BYTES
        scans = parse_here(read, cases) if is_large else parse_all(read, cases, 2)

        def example(
            entry: Labelled, case: Case, scan: Scan, mask: np.ndarray | None
        ) -> dict[str, Any]:
            _account_for(case, scan, skips)
            void = {}
            if mask is not None and ignored is not None:
                void = {VOID: [(mask == ignored).view(np.uint8).ravel()]}
                mask = np.where(mask == ignored, 0, mask)
            structures.see(mask)
            self.meta |= {} if mask is None else {"target": "mask"}
            return {
                **scan_columns(entry.name, replace(scan, is_ct=said_ct | scan.is_ct)),
                "file": [entry.file],
                OTHER_CELLS: [entry.others + pack([(DICOM_PATIENT, as_text(scan.patient))])],
                GIVEN_SPLIT: np.array([entry.split], np.int8),
                **(
                    {"label": [entry.label], "stratum": [entry.label]}
                    if mask is None
                    else {"mask": [mask.ravel()]}
                ),
                **({OUTLINED: [structures.outlined_in(case)]} if structures.values else {}),
                **void,
            }

        with closing(scans):
            for entry, case in entries:
                if isinstance(parsed := next(scans), Unreadable):
                    entry.failed(parsed, skips, column)
                    skips.used(*(file.name for file in case.files))
                    for mask in case.masks.values():
                        skips.left_out(mask.name, "it is the mask of a scan that is not used")
                else:
                    yield example(entry, case, *parsed)
                del parsed  # before the next is read
        if channels:
            self.meta["channel_files"] = channels
            shown = description.channel_names(channels) if description else channels
            skips.notes.inferred(f"The channels are {', '.join(shown)} (ingest.channels).")
        if description and not labels.is_by_table:
            self.meta |= {"regions": description.regions} if description.regions else {}
        if ignored is not None:
            skips.notes.inferred(f"The mask value {ignored} counts in no loss or measure.")
        if not labels.is_by_table and (names := structures.names()):
            self.meta["names"] = names
            column.spellings.count("", names.values())
        if structures.values:
            skips.notes.inferred(f"Structures, matched by name: {listing(structures.values, 20)}.")


def _is_scan(file: SourceFile) -> bool:
    return file.ending == ".dcm" or bool(SCAN_ENDING.search(file.name))


def _account_for(case: Case, scan: Scan, skips: Skips) -> None:
    for file in (*case.files, *case.masks.values()):
        if file.path in scan.left_out:
            skips.left_out(file.name, scan.left_out[file.path])
        else:
            skips.used(file.name)
    for note in scan.notes:
        skips.notes.warn(note, case.name)
