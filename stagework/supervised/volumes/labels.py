"""Decide whether masks or a table label a source's scans, and list the files left over."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from stagework.config.data import ScanSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.inputs.volume import layout as scan_layout
from stagework.inputs.volume import scan_names
from stagework.inputs.volume.cases import Case
from stagework.inputs.volume.declared import declared_layout
from stagework.sources.files import Source
from stagework.sources.label_tables import LabelTables, is_label_table
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_under_test
from stagework.supervised.volumes.structures import DESCRIPTION

_UNSUPPORTED = (".hdr", ".mgz", ".mgh", ".mnc", ".par")
_NO_MASK = (
    "it has no mask, such as a_mask.nii for a.nii, or labelsTr/a.nii for imagesTr/a.nii "
    "({key}.mask and .channels take other names)"
)


class ScanLabels:
    def __init__(
        self,
        source: Source,
        settings: ScanSettings,
        labels: LabelColumn,
        trained_channels: Sequence[str] | None = None,
    ) -> None:
        """`trained_channels` are those that had a file each in a saved model's data."""
        self._source = source
        self._settings = settings
        self._labels = labels
        self._scans, self._masks = scan_layout.find_scans(source, settings.mask)
        channels = settings.channels or channels_among(self._scans, trained_channels)
        self._files = self._scans | {mask.name: [mask] for mask in self._masks}
        self._finder = FileFinder(self._files, are_folders=True)
        self.tables = tables = LabelTables(source, settings, labels, finder=self._finder)
        self._is_listed = bool(tables.masks or tables.channels)  # each file has its own cell
        if self._is_listed:
            self.layout, self.is_by_table = (
                scan_layout.Layout([], tables.channels),
                not tables.masks,
            )
            return
        found = self._scans, self._masks, channels, settings.mask
        self.layout = declared_layout(*found) or scan_layout.with_masks(*found)
        self.is_by_table = self._is_by_table()
        if self.is_by_table:
            channels = self._channels_by_table() if channels is None else channels
            self.layout = replace(
                scan_layout.without_masks(self._scans, channels), masks=self._masks
            )

    def cells(self) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless the scans have masks."""
        return self.tables.cells() if self.is_by_table else iter(())

    def read(self, skips: Skips) -> list[tuple[Labelled, Case]]:
        self._list_other_files(skips)
        if self._is_listed:
            entries = self.tables.read(self._files, skips, True, [m.name for m in self._masks])
            return [(entry, self._listed_case(entry)) for entry in entries]
        self._check_for_scans()
        if self.is_by_table:
            for mask in self._masks:
                skips.left_out(mask.name, "it is a mask, and a table gives the labels")
            by_name = {case.name: case for case in self.layout.cases}
            entries = self.tables.read(by_name, skips, are_folders=True)
            return [(entry, by_name[entry.name]) for entry in entries]
        self._labels.check_needs_no_table("scans")
        cases = list(self._with_masks(skips))
        why = f"masks are the labels, unless {self._labels.key}.label names one of its columns"
        entries = self.tables.add_groups([Labelled(case.name, "") for case in cases], skips, why)
        return list(zip(entries, cases, strict=True))

    def _listed_case(self, entry: Labelled) -> Case:
        files = {column: self._files[name] for column, name in entry.files.items()}
        channels = {column: files.get(column, []) for column in self.tables.channels}
        columns, masks = self.tables.masks, {}
        for column in filter(files.__contains__, columns):
            structure = scan_names.case_path(column, True) or column
            masks[structure if len(columns) > 1 else ""] = files[column][0]
        return Case(entry.name, channels or {"": self._files[entry.name]}, masks)

    def _check_for_scans(self) -> None:
        if not self._scans:
            other = (file for file in self._source.files if file.ending in _UNSUPPORTED)
            cause = next((f" The format of {file.name} is not supported." for file in other), "")
            if self._masks:
                cause += f" By its name, {self._masks[0].name} is a mask."
            raise StageworkError(
                f"data: there is no scan here.{cause} "
                "Give NIfTI, NRRD or MetaImage files, DICOM series or an .npz file."
            )
        if not self.layout.cases:
            raise StageworkError(
                f"{self._labels.key}.channels: no scan has {listing(self.layout.channels)} as a "
                f"word of its name. Found: {listing(self._scans, 4)}."
            )

    def _is_by_table(self) -> bool:
        if not self.tables.files:
            return False
        is_asked = self.tables.is_manifest or self._settings.label
        if is_asked or not self.layout.masks or not self._labels.kind.is_one_class:
            return True
        cases = [case for case in self.layout.cases if case.masks or not _is_test(case.name)]
        if 2 * self.layout.plain < len(cases) and not self._settings.mask:
            # Beside masks, a column such as `age` is not taken for the label unasked.
            has_masks = 2 * sum(bool(case.masks) for case in cases) >= len(cases)
            with suppress(NoLabels):
                LabelTables(
                    self._source, self._settings, self._labels, has_masks, self._finder
                ).check()
                return True
        return False

    def _channels_by_table(self) -> list[str]:
        """Infer the channels from the rows that name several scans."""
        paths = {name: scan_names.tidied(scan_names.stem(name)) for name in self._scans}
        cases = scan_layout.by_case(paths)
        files, groups = FileFinder(self._scans, are_folders=True), FileFinder(cases)
        named: list[list[str]] = []
        for table, cell in self.tables.paths():
            with suppress(Unreadable):
                named.append([files.find(cell, table)])
                continue
            with suppress(Unreadable):
                named.append(list(cases[groups.find(cell, table)].values()))
        return scan_layout.usual_channels(
            scans for scans in named if len(scans) <= scan_names.MOST_CHANNELS
        )

    def _with_masks(self, skips: Skips) -> Iterator[Case]:
        cases = self.layout.cases
        of_cases = {
            posixpath.dirname(case.name)
            for case in cases
            if case.masks and not scan_names.case_path(posixpath.basename(case.name), False)
        } - {""}
        for case in cases:
            if case.masks:
                yield case
            elif _is_test(case.name):
                why = "it is a test scan that is published without its mask"
                _leave_out(case, why, skips)
            elif posixpath.dirname(posixpath.dirname(case.name)) in of_cases:
                _leave_out(case, "it lies in a case's folder, and is not its scan or mask", skips)
            else:
                skips.without_place(case.name, _NO_MASK.format(key=self._labels.key))
                skips.used(*(file.name for file in case.files))
        paired = {mask for case in cases for mask in case.masks.values()}
        for mask in self.layout.masks:
            if mask not in paired:
                skips.without_place(mask.name, "it is a mask without its scan")

    def _list_other_files(self, skips: Skips) -> None:
        for name, why in self.layout.unused.items():
            skips.left_out(name, why)
        known = {*self._masks, *(file for files in self._scans.values() for file in files)}
        has_headers = any(file.ending in (".mhd", ".nhdr") for file in known)
        for file in self._source.files:
            if file in known or is_label_table(file) or file.path.name == DESCRIPTION:
                continue
            if has_headers and file.ending in (".raw", ".zraw"):
                skips.used(file.name)
            elif file.ending in _UNSUPPORTED:
                skips.bad(
                    file.name, f"the format {file.ending} is not supported; convert it to NIfTI"
                )
            else:
                skips.left_out(file.name, "not a scan (NIfTI, NRRD, MetaImage or a DICOM slice)")


def channels_among(scans: scan_layout.Scans, trained: Sequence[str] | None) -> Sequence[str] | None:
    """Return a model's channels, or none if no file is named for one, since each holds all."""
    if trained and not any(scan_names.channel_of(name, trained) for name in scans):
        return []
    return trained


def _leave_out(case: Case, why: str, skips: Skips) -> None:
    skips.left_out(case.name, why)
    skips.used(*(file.name for file in case.files))


def _is_test(name: str) -> bool:
    return "imagesTs/" in name or is_under_test(posixpath.dirname(name))
