"""Read tables that give labels to files or folders, and match their rows to those."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from stagework.config.data import MORE_LABEL_NAMES, LabelTableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.sources.arrays import is_array_file
from stagework.sources.files import Source, SourceFile, open_source
from stagework.sources.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.sources.labels.tables import Tables
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_under_test, split_word
from stagework.sources.tables.read import first_rows
from stagework.sources.tables.rows import column_key
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.labels import canonical_label
from stagework.store.splits import NOT_GIVEN

_ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
_PATHS = ("path", "filepath", "imagepath", "file", "filename", "image", "imageid", "scan", "series")
_OTHER_PATH = re.compile(r"(?!.*(mask|label|seg))((image|img|scan)(file|name)|.*(path|filename))")
_IDS = ("case", "id", "name", "patient", "patientid", "subject", "subjectid")
_A_FILE = re.compile(r"\.(png|jpe?g|tiff?|bmp|nii|nii\.gz|nrrd|mh[ad])$")
_LABELS = ("label", "class", "category", "target", "diagnosis", "person", "identity")
PATIENTS = (
    *("patient", "patientid", "subject", "subjectid", "participant", "participantid"),
    *("patientno", "patientnumber", "ptid"),
)
_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Labelled:
    name: str  # of the file or folder, within the source
    label: str
    table: str = ""
    line: int | None = None
    group: str = ""
    split: int = NOT_GIVEN

    @property
    def file(self) -> str:
        """The table's and the file's name, in which `split` looks for the names of splits."""
        return f"{self.table}/{self.name}".lstrip("/")

    def failed(self, error: Unreadable, skips: Skips, column: LabelColumn) -> None:
        skips.failed(self.name, error, labels=column.kind.parts(self.label))
        if self.table:
            skips.left_out(self.table, "the file that the row names cannot be used", self.line)


def is_label_table(file: SourceFile) -> bool:
    return file.ending in _ENDINGS


def with_neighbours(source: Source) -> Source:
    """If the source is just a label table, add the files from the table's folder."""
    (table, *others) = source.files
    if others or not is_label_table(table):
        return source
    beside = open_source(table.path.parent)
    around = [file for file in beside.files if not is_label_table(file) and not is_array_file(file)]
    source.unpacked += beside.unpacked
    return replace(source, files=[table, *around])


def _column(keys: Sequence[str], given: str | None, usual: Iterable[str]) -> int | None:
    wanted = [column_key(given)] if given else usual
    return next((keys.index(key) for key in wanted if key in keys), None)


def path_column(keys: Sequence[str], given: str | None) -> int | None:
    return _column(keys, given, [*_PATHS, *filter(_OTHER_PATH.fullmatch, keys), *_IDS])


class _PathColumns(WantedColumns):
    """Finds the role "path". Of several usual names, the first is taken."""

    def __init__(self, settings: LabelTableSettings, key: str, usual_labels: Sequence[str]) -> None:
        super().__init__({"path": settings.path}, settings.label_columns, f"{key}.path and .label")
        self._usual_labels = usual_labels

    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        return {"path": path_column(keys, self.inputs["path"])}

    def label_places(self, keys: Sequence[str]) -> list[int | None]:
        return [_column(keys, name, self._usual_labels) for name in self.label or [""]]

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
    ) -> None:
        """Beside class folders or masks, a column such as `age` is not the label unasked."""
        self.files = list(filter(is_label_table, source.files))
        self._settings = settings
        self._labels = labels
        is_loose = not has_other_labels or not labels.kind.is_one_class
        usual = (*_LABELS, *(MORE_LABEL_NAMES if is_loose else ()))
        self._wanted = _PathColumns(settings, labels.key, usual)
        self.group_column = ""

    def _tables(self, skips: Skips) -> Tables:
        groups = (*PATIENTS, "group")
        return Tables(self._settings, self._labels, skips, self._wanted, groups, needs_all=False)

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
        self._labels.survey(self.cells())
        is_class = self._labels.kind.is_one_class and self._labels.width == 1
        finder = FileFinder(names, are_folders)
        tables = self._tables(skips)
        entries: dict[tuple[str, int | None], list[Labelled]] = {}
        unmentioned = dict.fromkeys(names)
        rows = list(tables.rows(self.files))
        if 2 * sum(bool(_A_FILE.search(row.label[0].lower())) for row in rows) > len(rows):
            raise StageworkError(
                f"{rows[0].table}: its labels are files, such as {rows[0].label[0]}. Segmenting "
                "2-D images is not supported, and scans are paired with their masks by name."
            )
        finder.survey(row.inputs["path"] for row in rows)
        for row in rows:
            try:
                name = finder.find(row.inputs["path"], row.table)
            except Unreadable as error:
                skips.failed(row.table, error, row.line, row.label if is_class else (), False)
                continue
            if (label := self._labels.read(row.table, row.label, row.line)) is None:
                if unmentioned.pop(name, "") is None:
                    skips.left_out(name, "its row has no label that can be used")
                continue
            unmentioned.pop(name, None)
            # A file in the tables of two splits stays in both, for `split` to report as a leak.
            same = entries.setdefault((name, split_word(row.table.rpartition("/")[2])), [])
            same.append(Labelled(name, label, row.table, row.line, row.group.casefold(), row.split))
        self.group_column = tables.group_column
        for name in unmentioned:
            is_test = tables.has_unlabelled_test or is_under_test(posixpath.dirname(name))
            (skips.left_out if is_test or name in optional else skips.bad)(
                name, "no row of the table labels it"
            )
        return [entry for same in entries.values() if (entry := self._merged(same, skips))]

    def _merged(self, rows: list[Labelled], skips: Skips) -> Labelled | None:
        """Merge the rows of a file that is listed several times, unless they conflict."""
        first = rows[0]
        kind = self._labels.kind
        labels = list(dict.fromkeys(row.label for row in rows))
        label = first.label if len(labels) == 1 else kind.merge(labels)
        if label is None:
            advice = f"if all are meant, set {self._labels.key}.label_kind to multilabel"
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
            by_row = [classes.get(_file_named(finder, cell, file.name)) for cell in paths]
            lists_them = 2 * by_row.count(None) < len(by_row)
            if lists_them and any(_is_rival(column, by_row) for column in columns):
                return not any(_agrees(column, by_row) for column in columns)
    return False


def _file_named(finder: FileFinder, cell: str, table: str) -> str:
    try:
        return finder.find(cell, table)
    except Unreadable:
        return ""


def _is_rival(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    return 1 < len(set(cells)) <= len(classes) / 2


def _agrees(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    """Whether the cells are the classes, by their names or by codes."""
    pairs = {(cell, name) for cell, name in zip(cells, classes, strict=True) if name is not None}
    is_coded = len(pairs) == len({cell for cell, _ in pairs}) == len({name for _, name in pairs})
    is_coded &= all(cell.isdecimal() for cell, _ in pairs) and 1 < len(pairs) <= len(cells) / 2
    return is_coded or all(canonical_label(cell) == canonical_label(name) for cell, name in pairs)
