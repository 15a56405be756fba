"""Read people, times and splits from a table of paths, for files whose labels are elsewhere."""

import re
from dataclasses import replace
from itertools import combinations

from stagework.config.data import LabelTableSettings, ScanSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.names import column_key
from stagework.sources.files import SourceFile
from stagework.sources.labelled import Labelled, path_column
from stagework.sources.labels.side_tables import SideTable
from stagework.sources.labels.split_columns import SPLIT_NAMES, SplitColumn, optional_column
from stagework.sources.manifest import is_manifest
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.tables.column_names import person_rank
from stagework.sources.tables.rows import ABSENT
from stagework.store.other_cells import pack
from stagework.store.splits import NOT_GIVEN

_LONGEST_PATH = 4096
_OF_A_MASK = re.compile(r"(?i)mask|label|seg|annotation|truth|^gt")
_A_FILE = re.compile(r"(?i)\.(png|jpe?g|tiff?|bmp|gif|nii|nii\.gz|nrrd|mh[ad])$")
_OF_A_CLASS = re.compile(r"(?i)class|label|categ|target|species|breed|diag")  # as in class_id


class GroupTable(SideTable):
    """A table that names the files, with columns that the split may use."""

    def __init__(
        self, file: SourceFile, settings: LabelTableSettings, finder: FileFinder | None = None
    ) -> None:
        """With a `finder` of the files, the column that names them is told by its values."""
        super().__init__(file, settings)
        self.masks = [name for name in self.header if self._names_masks(name)]
        self.channels: list[str] = []  # the columns of an example's files, if it has several
        self.names_files = self._naming(finder) if finder and not settings.path else None
        path = path_column(list(map(column_key, self.header)), settings.path or self.names_files)
        split = optional_column(self.header, settings.split, SPLIT_NAMES, ())
        self.path = "" if path is None else self.header[path]
        self.split = "" if split is None or split == ABSENT else self.header[split]
        named = (name for name in self.header if column_key(name) in settings.steering_keys)
        people = (name for name in self.header if person_rank(name) is not None)
        ids = {name for name in self.steering if not _OF_A_CLASS.search(name)} - {self.path}
        has_only_ids = ids and ids == set(self.header) - {self.path, ""}
        # Such a table is not there to give labels.
        self.is_for_split = bool(self.path) and any([self.split, *named, *people, has_only_ids])
        self.is_usable = self.is_for_split or bool(self.path and ids)

    def filled(self, name: str) -> list[str]:
        """Return the first rows' cells in this column that are not empty."""
        return [row[name] for row in self.sample if row.get(name)]

    def _names_masks(self, name: str) -> bool:
        if not (_OF_A_MASK.search(name) or name == self._settings.label):
            return False
        cells = self.filled(name)
        return 2 * sum(bool(_A_FILE.search(cell)) for cell in cells) > len(cells)

    def _naming(self, finder: FileFinder) -> str | None:
        """Find the column of paths or file names. Bare numbers could match by chance."""
        matches = {}
        for name in (name for name in self.header if name and not _OF_A_MASK.search(name)):
            if name in self.masks:
                continue
            cells = [row.get(name, "") for row in self.sample]
            paths = (
                cell if len(cell) < _LONGEST_PATH and not cell.isdecimal() else "" for cell in cells
            )
            files = [finder.find_or_none(cell, self.file.name) if cell else None for cell in paths]
            if 2 * files.count(None) < len(files) and len(set(files)) > 1:
                matches[name] = files
        settings = self._settings
        has_channels = isinstance(settings, ScanSettings)
        if isinstance(settings, ScanSettings) and settings.channels:
            by_key = {column_key(name): name for name in matches}
            if set(keys := list(map(column_key, settings.channels))) <= by_key.keys():
                self.channels = [by_key[key] for key in keys]
                return self.channels[0]
        for first, second in combinations(matches, 2):
            pairs = zip(matches[first], matches[second], strict=True)
            if not any(a and b and a != b for a, b in pairs):
                continue
            if has_channels and (self.masks or is_manifest(self.file)):
                self.channels = [n for n in matches if _A_FILE.search(self.filled(n)[0])] or [
                    *matches
                ]
                return self.channels[0]
            raise StageworkError(
                f"{self.file.name}: the columns '{first}' and '{second}' both name files, and not "
                "the same ones. Name the right one in the task's ingest.path"
                f"{', or list both in ingest.channels' * has_channels}."
            )
        return min(matches, key=lambda name: matches[name].count(None), default=None)


def with_groups(
    entries: list[Labelled],
    tables: list[GroupTable],
    settings: LabelTableSettings,
    key: str,
    skips: Skips,
    why_unused: str,
) -> list[Labelled]:
    """Add the tables' cells and splits to the entries. `key` is that of the task's `ingest`."""
    finder = FileFinder({entry.name: None for entry in entries}, are_folders=True)
    splits = SplitColumn(settings, key)
    for table in tables:
        rows, unmatched = {}, []
        for row in table.rows if table.is_usable else ():
            try:
                rows[finder.find(row[table.path], table.file.name)] = row
            except Unreadable as error:
                unmatched.append(str(error))
        if not rows:
            skips.left_out(table.file.name, why_unused)
            continue
        skips.used(table.file.name)
        roles = f"path: {table.path!r}" + (f"; split: {table.split!r}" if table.split else "")
        skips.notes.inferred(f"read for the split; {roles} (keys of {key}).", table.file.name)
        if unmatched:
            why = f"{len(unmatched):,} of its rows match no example: {listing(unmatched, 2)}"
            skips.left_out(table.file.name, why)
        for place, entry in enumerate(entries):
            if row := rows.get(entry.name, {}):
                split = splits.read(row.get(table.split, "") if table.split else "")
                entries[place] = replace(
                    entry,
                    others=entry.others + pack(row.items()),
                    split=split if entry.split == NOT_GIVEN else entry.split,
                )
    splits.check(skips.notes)
    return entries
