"""Read patients and splits from a table, for files whose labels are folders or masks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from stagework.config.data import LabelTableSettings
from stagework.core.errors import StageworkError, Unreadable
from stagework.sources.files import SourceFile
from stagework.sources.label_tables import PATIENTS, Labelled, path_column
from stagework.sources.labels.split_columns import (
    SPLIT_NAMES,
    SplitColumn,
    never_tested,
    optional_column,
)
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import ABSENT, Columns, Layout, NoHeader, column_key
from stagework.store.splits import NEVER_TESTED, NOT_GIVEN


class GroupTables:
    def __init__(self, settings: LabelTableSettings, key: str, skips: Skips) -> None:
        self._settings = settings
        self._key = key
        self._skips = skips
        self.is_asked = bool({settings.group, settings.split} - {None, "none"})
        self.group_column = self._chosen = ""

    def apply(self, tables: list[SourceFile], entries: list[Labelled], why: str) -> list[Labelled]:
        """Give the entries their groups and splits. A table with neither is listed for `why`."""
        by_name = {entry.name: entry for entry in entries}
        splits = SplitColumn(self._settings, self._key)
        finder = FileFinder(by_name, are_folders=True)
        skips = self._skips
        any_used = False
        for table in tables:
            rows = []
            layout = Layout(self._settings.encoding, self._settings.separator)
            with suppress(Unreadable if not self.is_asked else NoHeader):
                rows = [row for row in read_rows(table.path, self._choose, layout) if row.line]
            if not rows:
                skips.left_out(table.name, why)
                continue
            any_used = True
            skips.used(table.name)
            skips.notes.inferred(f"{self._chosen} (keys of {self._key}).", table.name)
            for row in rows:
                try:
                    if row.fault:
                        raise Unreadable(row.fault)
                    path, group, split = row.cells
                    name = finder.find(path, table.name)
                    by_name[name] = replace(
                        by_name[name], group=group.casefold(), split=splits.read(split)
                    )
                except Unreadable as error:
                    skips.left_out(table.name, str(error), row.line)
        splits.check(skips.notes)
        if self.is_asked and not any_used:
            raise StageworkError(
                f"{self._key}.group or .split names a column, but no table beside the data has it "
                f"and a column of paths ({self._key}.path)."
            )
        self.group_column = self.group_column if any_used else ""
        alone = [
            entry for entry in by_name.values() if not entry.group and entry.split == NOT_GIVEN
        ]
        if self.group_column and alone:
            skips.notes.inferred(never_tested(len(alone), self.group_column))
            by_name |= {entry.name: replace(entry, split=NEVER_TESTED) for entry in alone}
        return list(by_name.values())

    def has_columns(self, table: SourceFile) -> bool:
        layout = Layout(self._settings.encoding, self._settings.separator)
        with suppress(Unreadable):
            return any(row.line for row in read_rows(table.path, self._choose, layout))
        return False

    def _choose(self, header: Sequence[str]) -> Columns | None:
        path = path_column(list(map(column_key, header)), self._settings.path)
        group = optional_column(header, self._settings.group, PATIENTS, ())
        split = optional_column(header, self._settings.split, SPLIT_NAMES, ())
        if path is None or group is None or split is None or group == split == ABSENT:
            return None
        places = {"path": path, "group": group, "split": split}
        self._chosen = "; ".join(
            f"{role}: {header[n]!r}" for role, n in places.items() if n != ABSENT
        )
        self.group_column = header[group] if group != ABSENT else self.group_column
        return Columns(list(places.values()))
