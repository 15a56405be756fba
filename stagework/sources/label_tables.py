"""Read tables that give labels to files or folders, and match their rows to those."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from stagework.config.data import MORE_LABEL_NAMES, LabelTableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.names import column_key
from stagework.sources.arrays import is_array_file
from stagework.sources.files import Source, SourceFile, open_source
from stagework.sources.group_tables import GroupTable, with_groups
from stagework.sources.labelled import Labelled, first_column, path_column
from stagework.sources.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.sources.labels.tables import TableRow, Tables
from stagework.sources.manifest import UNLISTED, is_manifest
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_under_test, split_word
from stagework.sources.tables.column_names import person_rank
from stagework.sources.tables.read import first_rows
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.labels import canonical_label

_ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
_RECORDS = re.compile(rb"[\s\x00\x80-\xff]*\[[\s\x00]*\{")
_LABELS = ("label", "class", "category", "target", "diagnosis", "person", "identity")
_SAMPLED_ROWS = 200
_UNLABELLED = "no row of the table labels it"


def is_label_table(file: SourceFile) -> bool:
    if file.ending != ".json":
        return file.ending in _ENDINGS
    with file.path.open("rb") as stream:  # any other JSON file beside images describes something
        return bool(_RECORDS.match(stream.read(200)))


def with_neighbours(source: Source) -> Source:
    """If the source is just a label table, add the files from the table's folder."""
    (table, *others) = source.files
    if others or not is_label_table(table):
        return source
    beside = open_source(table.path.parent)
    around = [file for file in beside.files if not is_label_table(file) and not is_array_file(file)]
    source.unpacked += beside.unpacked
    return replace(source, files=[table, *around])


class _PathColumns(WantedColumns):
    """Finds the role "path". Of several usual names, the first is taken."""

    def __init__(
        self,
        settings: LabelTableSettings,
        key: str,
        usual_labels: Sequence[str],
        paths: Sequence[str],
        masks: Sequence[str] = (),
        channels: Sequence[str] = (),
    ) -> None:
        """`paths` are the columns whose values are known to name files.

        Each of `masks` and `channels` is a role too, and the first mask stands for the label.
        """
        roles = {"path": settings.path} | {f"file {name}": name for name in (*channels, *masks)}
        super().__init__(roles, masks[:1] or settings.label_columns, f"{key}.path and .label")
        self._usual_labels, self._paths = usual_labels, paths

    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        known = next((name for name in self._paths if column_key(name) in keys), None)
        return super().input_places(keys) | {
            "path": path_column(keys, self.inputs["path"] or known)
        }

    def label_places(self, keys: Sequence[str]) -> list[int | None]:
        loose = set(keys).intersection(self._usual_labels)
        if not self.label and loose.isdisjoint(_LABELS) and len(loose) > 1:
            return [None]  # such as an age and a price
        return [first_column(keys, name, self._usual_labels) for name in self.label or [""]]

    def explain(self, header: Sequence[str]) -> str:
        return (
            f"the columns of paths and labels cannot be told. Found: {listing(header)}. "
            f"Name them in {self.keys}."
        )


class LabelTables:
    def __init__(
        self,
        source: Source,
        settings: LabelTableSettings,
        labels: LabelColumn,
        has_other_labels: bool = False,
        finder: FileFinder | None = None,
    ) -> None:
        """Beside class folders or masks, a column such as `age` is not the label unasked."""
        tables = list(filter(is_label_table, source.files))
        self._settings = settings
        self._labels = labels
        manifests = [GroupTable(file, settings, finder) for file in tables if is_manifest(file)]
        manifests = [table for table in manifests if table.path and self._has_truths(table)]
        self.is_manifest = bool(manifests)
        self.group_tables = manifests or [GroupTable(file, settings, finder) for file in tables]
        self.files = [table.file for table in self.group_tables]
        self.masks = next(filter(None, map(self._masks_of, self.group_tables)), [])
        self.channels = next((table.channels for table in self.group_tables if table.channels), [])
        paths = [table.names_files for table in self.group_tables if table.names_files]
        # Beside a table with a plain label column, `age` in a second table is not the label.
        plain = _PathColumns(settings, labels.key, _LABELS, paths)
        has_plain = any(plain.find(table.header) for table in self.group_tables)
        is_loose = not has_plain and (not has_other_labels or not labels.kind.is_one_class)
        usual = (*_LABELS, *(MORE_LABEL_NAMES if is_loose else ()))
        self._wanted = _PathColumns(settings, labels.key, usual, paths, self.masks, self.channels)

    def _has_truths(self, table: GroupTable) -> bool:
        names = map(column_key, self._settings.label_columns or (*_LABELS, "labels", "mask"))
        return bool(table.masks) or not set(names).isdisjoint(map(column_key, table.header))

    def _masks_of(self, table: GroupTable) -> list[str]:
        """Return the table's columns of masks, unless another column has the labels."""
        if named := set(map(column_key, self._settings.label_columns)):
            return [name for name in table.masks if column_key(name) in named]
        others = (name for name in table.header if name not in table.masks)
        has_labels = any(column_key(name) in _LABELS and table.filled(name) for name in others)
        return table.masks if table.path and not has_labels else []

    @property
    def meta(self) -> dict[str, object]:
        """A manifest's column `group` steers the split, whatever its values look like."""
        has_groups = self.is_manifest and any(t.filled("group") for t in self.group_tables)
        return {"steering": {"group": "group"}} if has_groups and not self._settings.group else {}

    def _tables(self, skips: Skips) -> Tables:
        return Tables(self._settings, self._labels, skips, self._wanted, needs_all=False)

    def check(self) -> None:
        """Raise `NoLabels` unless a table has the columns."""
        next(self.cells(), None)

    def cells(self) -> Iterator[LabelCells]:
        """Yield the labels as they are saved."""
        return ((row.table, row.label) for row in self._tables(Skips()).rows(self.files))

    def paths(self) -> Iterator[tuple[str, str]]:
        """Yield the first rows' tables and paths."""
        with suppress(NoLabels):  # which `read` goes on to raise
            rows = islice(self._tables(Skips()).rows(self.files), _SAMPLED_ROWS)
            yield from ((row.table, row.inputs["path"]) for row in rows)

    def read(
        self,
        names: Collection[str],
        skips: Skips,
        are_folders: bool = False,
        optional: Collection[str] = (),
    ) -> list[Labelled]:
        """Match the rows to the named files. The caller makes an example of each that it gets.

        It is no loss if an `optional` file has no row.
        """
        if not self.masks:
            self._labels.survey(self.cells())
        is_class = self._labels.kind.is_one_class and self._labels.width == 1 and not self.masks
        finder = FileFinder(names, are_folders)
        tables = self._tables(skips)
        entries: dict[tuple[str, int | None], list[Labelled]] = {}
        unmentioned = dict.fromkeys(names)
        # A table of patients is joined on its column of patients, and one of files by its paths.
        beside = [
            table
            for table in self.group_tables
            if table.is_usable and split_word(table.file.path.name) is None
            if person_rank(table.path) is None and not self._wanted.find_in_export(table.header)
        ]
        files = [table.file for table in self.group_tables if table not in beside]
        rows = list(tables.rows(files or self.files))
        finder.survey(row.inputs["path"] for row in rows)
        for row in rows:
            try:
                name = finder.find(row.inputs["path"], row.table)
                named = {
                    role.removeprefix("file "): finder.find(cell, row.table)
                    for role, cell in row.inputs.items()
                    if cell and role != "path"
                }
            except Unreadable as error:
                skips.failed(row.table, error, row.line, row.label if is_class else (), False)
                continue
            for other in set(named.values()) - {name}:
                unmentioned.pop(other, None)
            if (label := self._label(row, named, skips)) is None:
                if unmentioned.pop(name, "") is None:
                    skips.left_out(name, "its row has no label that can be used")
                continue
            unmentioned.pop(name, None)
            # A file in the tables of two splits stays in both, for `split` to report as a leak.
            same = entries.setdefault((name, split_word(row.table.rpartition("/")[2])), [])
            same.append(Labelled(name, label, row.table, row.line, row.others, row.split, named))
        for name in unmentioned:
            is_test = tables.has_unlabelled_test or is_under_test(posixpath.dirname(name))
            if self.is_manifest:
                skips.left_out(name, UNLISTED)
            elif is_test or name in optional or tables.has_exports:  # which omit open tasks
                skips.left_out(name, _UNLABELLED)
            else:
                skips.without_place(name, _UNLABELLED)
        merged = [entry for same in entries.values() if (entry := self._merged(same, skips))]
        why = "it has no labels, and none of its rows names an example"
        return with_groups(merged, beside, self._settings, self._labels.key, skips, why)

    def _label(self, row: TableRow, files: dict[str, str], skips: Skips) -> str | None:
        """Return the row's label, which for masks is their names, or list it as skipped."""
        if not self.masks:
            return self._labels.read(row.table, row.label, row.line)
        if not (masks := [files[column] for column in self.masks if column in files]):
            skips.bad(row.table, "it names no mask", row.line)
        return ", ".join(masks) or None

    def add_groups(self, entries: list[Labelled], skips: Skips, why_unused: str) -> list[Labelled]:
        """Use the tables only for the split, since folders or masks give the labels."""
        settings, key = self._settings, self._labels.key
        if settings.split not in (None, "none") and not any(
            table.split for table in self.group_tables
        ):
            raise StageworkError(
                f"{key}.split names a column, but no table beside the data has it and a column of "
                f"paths ({key}.path)."
            )
        return with_groups(entries, self.group_tables, settings, key, skips, why_unused)

    def _merged(self, rows: list[Labelled], skips: Skips) -> Labelled | None:
        """Merge the rows of a file that is listed several times, unless they conflict."""
        first = rows[0]
        kind = self._labels.kind
        labels = list(dict.fromkeys(row.label for row in rows))
        label = first.label if len(labels) == 1 else None if self.masks else kind.merge(labels)
        if label is None:
            advice = f"if all are meant, set {self._labels.key}.label_kind to multilabel"
            advice = "give each structure a column of its own" if self.masks else advice
            why = f"it is listed with different labels: {listing(labels, 5)} ({advice})"
            skips.bad(first.name, why, None, labels if kind.is_one_class else (), False)
            for row in rows:
                skips.left_out(row.table, f"{first.name} has another label elsewhere", row.line)
            return None
        for row in rows[1:]:
            skips.left_out(row.table, "it is merged with an earlier row for its file", row.line)
        return first if label == first.label else replace(first, label=label)


def rival_to_folders(tables: Iterable[SourceFile], classes: dict[str, str]) -> bool:
    """Whether a table lists these files with what could be other labels than their classes."""
    finder = FileFinder(classes)
    for file in tables:
        columns = list(zip(*first_rows(file.path, _SAMPLED_ROWS), strict=False))
        for paths in columns:
            by_row = [classes.get(finder.find_or_none(cell, file.name) or "") for cell in paths]
            lists_them = 2 * by_row.count(None) < len(by_row)
            if lists_them and any(_is_rival(column, by_row) for column in columns):
                return not any(_agrees(column, by_row) for column in columns)
    return False


def _is_rival(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    return 1 < len(set(cells)) <= len(classes) / 2


def _agrees(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    """Whether the cells are the classes, by their names or by codes."""
    pairs = {(cell, name) for cell, name in zip(cells, classes, strict=True) if name is not None}
    is_coded = len(pairs) == len({cell for cell, _ in pairs}) == len({name for _, name in pairs})
    is_coded &= all(cell.isdecimal() for cell, _ in pairs) and 1 < len(pairs) <= len(cells) / 2
    return is_coded or all(canonical_label(cell) == canonical_label(name) for cell, name in pairs)
