"""A table that gives labels to files or folders."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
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
from stagework.sources.tables.rows import Columns, column_key, numbered_columns
from stagework.store.labels import canonical_label, joined_labels, separate_labels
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
        """What the names of splits are looked for in."""
        return f"{self.table}/{self.name}".lstrip("/")

    def failed(self, error: Unreadable, skips: Skips, column: LabelColumn) -> None:
        skips.failed(self.name, error, labels=column.parts(self.label))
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


def _column(header: Sequence[str], given: str | None, usual: Iterable[str]) -> int | None:
    keys = [column_key(name) for name in header]
    found = (key for key in ([column_key(given)] if given else usual) if key in keys)
    return next(map(keys.index, found), None)


def path_column(header: Sequence[str], settings: LabelTableSettings) -> int | None:
    others = filter(_OTHER_PATH.fullmatch, map(column_key, header))
    return _column(header, settings.path, [*_PATHS, *others, *_IDS])


def _choose(
    header: Sequence[str], settings: LabelTableSettings, usual_labels: Sequence[str]
) -> Columns | None:
    """Find the columns of the path and the labels."""
    labels = settings.label_columns or [""]
    places = [
        path_column(header, settings),
        *(_column(header, own, usual_labels) for own in labels),
    ]
    if None in places:
        return numbered_columns([settings.path or "", *labels], len(header))
    return Columns([place for place in places if place is not None])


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
        self._settings, self._labels = settings, labels
        is_loose = not has_other_labels or labels.kind != "class"
        self._usual = (*_LABELS, *(MORE_LABEL_NAMES if is_loose else ()))
        self.group_column = ""

    def _tables(self, skips: Skips) -> Tables:
        def explain(found: Sequence[str]) -> str:
            return (
                f"the columns of paths and labels cannot be told. Found: {listing(found)}. "
                f"Name them in {self._labels.key}.path and .label."
            )

        choose = partial(_choose, settings=self._settings, usual_labels=self._usual)
        return Tables(
            self._settings,
            self._labels,
            skips,
            choose,
            explain,
            "path",
            (*PATIENTS, "group"),
            False,
        )

    def check(self) -> None:
        """Raise `NoLabels` unless a table has the columns."""
        next(self.cells(), None)

    def cells(self) -> Iterator[LabelCells]:
        """The labels as they are saved."""
        return ((row.table, row.cells[1:]) for row in self._tables(Skips()).rows(self.files))

    def paths(self) -> Iterator[tuple[str, str]]:
        """The first rows' tables and paths."""
        with suppress(NoLabels):  # which `read` goes on to raise
            rows = islice(self._tables(Skips()).rows(self.files), _SAMPLED_ROWS)
            yield from ((row.table, row.cells[0]) for row in rows)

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
        is_class = self._labels.kind == "class" and self._labels.width == 1
        finder, tables = FileFinder(names, are_folders), self._tables(skips)
        rows: dict[tuple[str, int | None], list[Labelled]] = {}
        unmentioned = dict.fromkeys(names)
        found = list(tables.rows(self.files))
        if 2 * sum(bool(_A_FILE.search(row.cells[1].lower())) for row in found) > len(found):
            raise StageworkError(
                f"{found[0].table}: its labels are files, such as {found[0].cells[1]}. Segmenting "
                "2-D images is not supported, and scans are paired with their masks by name."
            )
        finder.survey(row.cells[0] for row in found)
        for table, line, cells, group, split in found:
            try:
                name = finder.find(cells[0], table)
            except Unreadable as error:
                skips.failed(table, error, line, cells[1:] if is_class else (), False)
                continue
            if (label := self._labels.read(table, cells[1:], line)) is None:
                if unmentioned.pop(name, "") is None:
                    skips.left_out(name, "its row has no label that can be used")
                continue
            unmentioned.pop(name, None)
            # A file in the tables of two splits stays in both, for `split` to report as a leak.
            same = rows.setdefault((name, split_word(table.rpartition("/")[2])), [])
            same.append(Labelled(name, label, table, line, group.casefold(), split))
        self.group_column = tables.group_column
        for name in unmentioned:
            is_test = tables.has_unlabelled_test or is_under_test(posixpath.dirname(name))
            (skips.left_out if is_test or name in optional else skips.bad)(
                name, "no row of the table labels it"
            )
        return [one for same in rows.values() if (one := self._merged(same, skips))]

    def _merged(self, rows: list[Labelled], skips: Skips) -> Labelled | None:
        """One entry for a file that is listed several times, unless its rows disagree."""
        first, labels = rows[0], list(dict.fromkeys(row.label for row in rows))
        if len(labels) > 1 and self._labels.kind != "multilabel":
            advice = f"if all are meant, set {self._labels.key}.label_kind to multilabel"
            why = f"it is listed with different labels: {listing(labels, 5)} ({advice})"
            skips.bad(first.name, why, None, labels if self._labels.kind == "class" else (), False)
            for row in rows:
                skips.left_out(row.table, f"{first.name} has another label elsewhere", row.line)
            return None
        for row in rows[1:]:
            skips.left_out(row.table, "it is merged with an earlier row for its file", row.line)
        if len(labels) == 1:
            return first
        return replace(
            first, label=joined_labels({n for own in labels for n in separate_labels(own)})
        )


def rival_to_folders(tables: Iterable[SourceFile], classes: dict[str, str]) -> bool:
    """Whether a table lists these files with what could be other labels than their classes."""
    finder = FileFinder(classes)
    for file in tables:
        columns = list(zip(*first_rows(file.path, _SAMPLED_ROWS), strict=False))
        for paths in columns:
            own = [classes.get(_found(finder, cell, file.name)) for cell in paths]
            lists_them = 2 * own.count(None) < len(own)
            if lists_them and any(_is_rival(column, own) for column in columns):
                return not any(_agrees(column, own) for column in columns)
    return False


def _found(finder: FileFinder, cell: str, table: str) -> str:
    try:
        return finder.find(cell, table)
    except Unreadable:
        return ""


def _is_rival(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    return 1 < len(set(cells)) <= len(classes) / 2


def _agrees(cells: Sequence[str], classes: Sequence[str | None]) -> bool:
    """Whether the cells are the classes, by their names or by codes."""
    pairs = {(cell, own) for cell, own in zip(cells, classes, strict=True) if own is not None}
    is_coded = len(pairs) == len({cell for cell, _ in pairs}) == len({own for _, own in pairs})
    is_coded &= all(cell.isdecimal() for cell, _ in pairs) and 1 < len(pairs) <= len(cells) / 2
    return is_coded or all(canonical_label(cell) == canonical_label(own) for cell, own in pairs)
