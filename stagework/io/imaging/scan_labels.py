"""Telling whether masks or a table label a source's scans, and listing the files left over."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from stagework.config.data import LabelTableSettings
from stagework.core.errors import StageworkError
from stagework.io.imaging.cases import UNSUPPORTED, Case, find_scans, pair_masks
from stagework.io.imaging.group_tables import GroupTables
from stagework.io.imaging.label_tables import Labelled, LabelTables, is_label_table
from stagework.io.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.io.sources.files import Source
from stagework.io.sources.skips import Skips
from stagework.io.sources.split_names import is_under_test

_LATER_CHANNEL = re.compile(r"_000[1-9](?=\.nii(\.gz)?$)")


class ScanLabels:
    def __init__(self, source: Source, settings: LabelTableSettings, labels: LabelColumn) -> None:
        self._source, self._settings, self._labels = source, settings, labels
        self._scans, self._masks = find_scans(source)
        self._cases = pair_masks(self._scans, self._masks)
        self.tables = LabelTables(source, settings, labels)

    def cells(self) -> Iterator[LabelCells]:
        """The labels as they are saved, unless the scans have masks."""
        return self.tables.cells() if self._is_by_table() else iter(())

    def read(self, skips: Skips) -> list[tuple[Labelled, Case]]:
        self._list_other_files(skips)
        if not self._scans:
            other = (file for file in self._source.files if file.ending in UNSUPPORTED)
            cause = next((f" The format of {file.name} is not supported." for file in other), "")
            if self._masks:
                cause += f" By its name, {self._masks[0].name} is a mask."
            raise StageworkError(
                f"data: there is no scan here.{cause} "
                "Give NIfTI files, DICOM series or an .npz file."
            )
        if self._is_by_table():
            for mask in self._masks:
                skips.left_out(mask.name, "it is a mask, and a table gives the labels")
            entries = self.tables.read(self._scans, skips, are_folders=True)
            return [(entry, Case(entry.name, self._scans[entry.name])) for entry in entries]
        if self._labels.kind != "class":
            raise StageworkError(
                f"{self._labels.key}.label_kind: {self._labels.kind} needs a table of paths and "
                "labels, and the data has none. Add one beside the scans, or set it to class."
            )
        cases = list(self._with_masks(skips))
        groups = GroupTables(self._settings, self._labels.key, skips)
        why = f"masks are the labels, unless {self._labels.key}.label names one of its columns"
        entries = groups.apply(self.tables.files, [Labelled(case.name, "") for case in cases], why)
        self.tables.group_column = groups.group_column
        return list(zip(entries, cases, strict=True))

    def _is_by_table(self) -> bool:
        if not self.tables.files:
            return False
        if not self._masks or self._labels.kind != "class" or self._settings.label:
            return True
        held_out = sum(case.mask is None and _is_test(case.name) for case in self._cases)
        if 2 * sum(case.mask is not None for case in self._cases) < len(self._cases) - held_out:
            with suppress(NoLabels):
                self.tables.check()
                return True
        return False

    def _with_masks(self, skips: Skips) -> Iterator[Case]:
        for case in self._cases:
            first = _LATER_CHANNEL.sub("_0000", case.name)
            if case.mask is None and first != case.name and first in self._scans:
                raise StageworkError(
                    f"data: {first} and {case.name} look like channels of one case. A file for "
                    "each channel is not supported: stack them in one 4-D NIfTI file."
                )
            if case.mask is None and _is_test(case.name):
                skips.left_out(case.name, "it is a test scan that is published without its mask")
            else:
                yield case
        paired = {case.mask for case in self._cases}
        for mask in self._masks:
            if mask not in paired:
                skips.bad(mask.name, "it is a mask without its scan")

    def _list_other_files(self, skips: Skips) -> None:
        known = {*self._masks, *(file for files in self._scans.values() for file in files)}
        for file in self._source.files:
            if file in known or is_label_table(file) or file.path.name == "dataset.json":
                continue
            if file.ending in UNSUPPORTED:
                skips.bad(
                    file.name, f"the format {file.ending} is not supported; convert it to NIfTI"
                )
            else:
                skips.left_out(file.name, "not a scan (a NIfTI file, or a DICOM series' slice)")


def _is_test(name: str) -> bool:
    return "imagesTs/" in name or is_under_test(posixpath.dirname(name))
