"""Reading a source's labelled tables, with every table and row accounted for.

All readers of tables go through here, so none can lose a row or keep an inference to itself.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.notes import Notes
from stagework.sources.files import SourceFile
from stagework.sources.labels.column import LabelColumn, NoLabels
from stagework.sources.labels.table_review import Review
from stagework.sources.parallel import read_ahead
from stagework.sources.skips import Skips
from stagework.sources.split_names import names_a_split, split_word
from stagework.sources.tables.read import SPLIT_ENDINGS, first_rows, read_rows
from stagework.sources.tables.rows import ABSENT, Choose, Columns, Layout, NoHeader, column_key
from stagework.store.labels import MOST_LABELS, canonical_label
from stagework.store.splits import NEVER_TESTED, NOT_GIVEN, TEST

_LARGE_BYTES = 1 << 20  # worth a second process
_ROWS_THAT_TELL = 1000  # whether a first row is a header
_MOST_ROWS_OF_NOTES = 50  # beside one for each label, as a legend has
_NO_TRUTH = "it has no labels, so it cannot be tested on"
_SUBMISSION = re.compile(
    r"(?i)(sample|example)[\W_]*(sub(mission)?(?![a-z])|solution)|(^|/)submission\."
)
SPLIT_NAMES = ("split", "subset", "partition")
_ROW_NUMBER = re.compile(r"|(test|row|sample|example)?id|idx|index|unnamed0")


class TableRow(NamedTuple):
    table: str
    line: int
    cells: list[str]  # the input's, the label's, and any more that `choose` took
    group: str
    split: int


class _Unclear(NamedTuple):
    """A table or a sheet without the wanted columns."""

    file: SourceFile
    sheet: str
    header: Sequence[str]
    may_be_notes: bool

    @property
    def name(self) -> str:
        return f"{self.file.name}/{self.sheet}" if self.sheet else self.file.name

    @property
    def split(self) -> int | None:
        """The notes in `train.xlsx` or in `train/` are no training data."""
        parts = self.name.split("/")[::-1][: 1 if self.may_be_notes else None]
        return next((own for own in map(split_word, parts) if own is not None), None)


class SplitColumn:
    def __init__(self, settings: TableSettings, key: str) -> None:
        self._is_named, self._key, self._codes = (
            bool(settings.split),
            f"{key}.split",
            {"": NOT_GIVEN},
        )

    def read(self, cell: str) -> int:
        if cell not in self._codes:
            code = split_word(cell) if names_a_split(cell, []) else None
            self._codes[cell] = NOT_GIVEN if code is None else code
        return self._codes[cell]

    def check(self, notes: Notes) -> None:
        """Once all cells are read. A column with no split's name at all means something else."""
        if not (odd := [cell for cell, code in self._codes.items() if cell and code == NOT_GIVEN]):
            return
        problem = (
            f"column of splits holds {listing(map(repr, odd), 5)}, and not train, valid or test"
        )
        if self._is_named or len(odd) + 1 < len(self._codes):
            raise StageworkError(
                f"data: the {problem}. Rename those values, or set {self._key} to none to ignore "
                "the column."
            )
        notes.warn(f"The {problem}, so it is not used ({self._key}).")


@dataclass
class Tables:
    settings: TableSettings
    labels: LabelColumn
    skips: Skips
    choose: Choose
    explain: Callable[[Sequence[str]], str]  # why a header will not do
    input_key: str  # the setting that names the first column
    group_names: Sequence[str]  # recognised, in the order of their rank
    needs_all: bool  # whether a table without the columns is more likely lost data than notes
    group_column: str = ""  # once it has been found
    _headers: set[str] = field(default_factory=set)  # the keys of the usable tables' columns
    _chosen: str = ""
    _label_cells: set[str] = field(default_factory=set)
    _has_header: bool = True  # whether the table that is being read is known to have one
    has_unlabelled_test: bool = False

    def __post_init__(self) -> None:
        self._splits = SplitColumn(self.settings, self.labels.key)

    def rows(self, files: Sequence[SourceFile]) -> Iterator[TableRow]:
        """The caller makes an example of each row, or lists it with its line."""
        unclear: list[_Unclear] = []
        stems = [file.name if file.ending in SPLIT_ENDINGS else file.stem for file in files]
        # Sets such as SNLI ship the same rows in two formats.
        twins = {stem: Counter[int]() for stem, count in Counter(stems).items() if count > 1}
        for file, stem in zip(files, stems, strict=True):
            if _SUBMISSION.search(file.name) and len(files) > 1:
                self.skips.left_out(file.name, "it is a sample submission, with made-up labels")
                continue
            try:
                rows = self._file_rows(file, unclear)
                yield from self._new_rows(file, rows, twins[stem]) if stem in twins else rows
            except NoHeader as error:
                unclear.append(_Unclear(file, "", error.found, file.ending in (".txt", ".json")))
            except Unreadable as error:
                raise StageworkError(f"{file.name}: {error}.") from None
        # A table that is plainly meant as data has the most telling message.
        for table in sorted(unclear, key=lambda own: (own.may_be_notes, own.split == TEST)):
            self._leave_out(table)
        self._splits.check(self.skips.notes)

    def _new_rows(
        self, file: SourceFile, rows: Iterator[TableRow], earlier: Counter[int]
    ) -> Iterator[TableRow]:
        """Those that the tables of the same stem did not have. `earlier` counts their hashes."""
        seen, repeated = Counter[int](), 0
        for row in rows:
            seen[key := hash((*map(canonical_label, row.cells), row.group, row.split))] += 1
            if seen[key] > earlier[key]:
                yield row
            else:
                repeated += 1
        earlier |= seen
        if repeated:
            self.skips.rows_found -= repeated
            why = f"{repeated:,} of its {seen.total():,} rows are in a table of the same name"
            self.skips.left_out(file.name, why)

    def _file_rows(self, file: SourceFile, unclear: list[_Unclear]) -> Iterator[TableRow]:
        settings, skips, count, ungrouped = self.settings, self.skips, 0, 0
        layout, end = Layout(settings.encoding, settings.separator), 1 + self.labels.width
        review = Review(file.name, layout, self.labels.key, bool(settings.encoding))
        rows = _without_header(_read(file, self._choose, layout), lambda: self._has_header)
        for sheet, line, cells, fault in rows:
            name = f"{file.name}/{sheet}" if sheet else file.name
            if not line:  # a whole sheet
                if cells:
                    unclear.append(_Unclear(file, sheet, cells, True))
                else:
                    skips.left_out(name, fault)
                continue
            count += 1
            if fault:
                guesses = cells if self.labels.kind == "class" and end == 2 else ()
                skips.bad(name, fault, line, guesses, is_label_sure=False)
                continue
            review.see(cells)
            split, group = self._splits.read(cells.pop()), cells.pop()
            if self.group_column and not group and split == NOT_GIVEN:
                split, ungrouped = NEVER_TESTED, ungrouped + 1
            if len(self._label_cells) < MOST_LABELS:
                self._label_cells.add(cells[1])
            if split == TEST and not any(cells[1:end]) and self.labels.kind != "multilabel":
                skips.left_out(name, _NO_TRUTH, line)
                self.has_unlabelled_test = True
            else:
                yield TableRow(name, line, cells, group, split)
        skips.rows_found += count
        if not count:
            skips.left_out(file.name, "it has a header and no rows")
        review.finish(self._chosen, skips.notes)
        if ungrouped:
            skips.notes.inferred(never_tested(ungrouped, self.group_column), file.name)

    def _choose(self, header: Sequence[str]) -> Columns | None:
        """Add the group's and the split's column to those of `choose`, and note them all."""
        if (columns := self.choose(header)) is None:
            return None
        names = [name if columns.in_header else f"#{n}" for n, name in enumerate(header, 1)]
        group = optional_column(names, self.settings.group, self.group_names, columns.places[1:])
        split = optional_column(names, self.settings.split, SPLIT_NAMES, columns.places)
        if group is None or split is None:
            return None
        places, self._has_header = [*columns.places, group, split], columns.in_header
        self.labels.name = names[places[1]]
        self.group_column = names[group] if group != ABSENT else self.group_column
        self._headers.update(map(column_key, names))
        unused = (name for n, name in enumerate(names) if name and n not in places)
        self.skips.unused_columns |= dict.fromkeys(unused)

        end = 1 + self.labels.width
        roles = {
            self.input_key: places[:1],
            "text_pair": places[end:-2],
            "label": places[1:end],
            "group": places[-2:-1],
            "split": places[-1:],
        }
        self._chosen = "; ".join(
            f"{role}: " + listing((repr(names[place][:40]) for place in own), 5)
            for role, own in roles.items()
            if own and own != [ABSENT]
        )
        is_list = isinstance(self.settings.label, list)
        return Columns(places, columns.in_header, None if is_list else 1)

    def _leave_out(self, table: _Unclear) -> None:
        """List a table without the columns, or stop if losing it would change the data."""
        name, found, split, cause = (
            table.name,
            table.header,
            table.split,
            self.explain(table.header),
        )
        keys = {key for key in map(column_key, found) if not _ROW_NUMBER.fullmatch(key)}
        is_unlabelled = bool(self._headers and found) and keys <= self._headers
        for key, given in {"group": self.settings.group, "split": self.settings.split}.items():
            if self.choose(found) and optional_column(found, given, (), ()) is None:
                cause = (
                    f"there is no column '{given}' ({self.labels.key}.{key}). "
                    f"Found: {listing(found)}."
                )
        if is_unlabelled and split == TEST:
            self.skips.left_out(name, _NO_TRUTH)
            self.has_unlabelled_test = True
        elif self._headers and split is None and (table.may_be_notes or not self.needs_all):
            if not is_unlabelled and self._looks_like_examples(table):
                raise StageworkError(
                    f"{name} looks like more data, but lacks the other tables' columns. Found: "
                    f"{listing(found)}. Give it their names, or take it out of the data."
                )
            self.skips.left_out(name, cause)
        else:
            if table.split == TEST and not self._headers:
                cause += " If it is a test file without labels, give the training file instead."
            raise NoLabels(f"{name}: {cause}", found)

    def _looks_like_examples(self, table: _Unclear) -> bool:
        """Whether a column repeats the labels, or it is longer than notes or a legend."""
        labels = set(map(canonical_label, self._label_cells)) - {""}
        most = _MOST_ROWS_OF_NOTES + len(labels) * (self.labels.kind != "number")
        rows = first_rows(table.file.path, most + 1, table.sheet)
        for column in zip(*rows, strict=False):
            known = [label for label in map(canonical_label, column) if label in labels]
            if 2 * len(known) > len(column) and len(known) > len(set(known)) + 1:
                return True
        # Files that no table labels are counted as lost, so there the length tells nothing.
        return self.needs_all and len(rows) > most


def never_tested(count: int, column: str) -> str:
    return f"{count:,} rows have no '{column}', so they are trained on and never tested."


def _without_header(rows: Iterator[Any], is_known: Callable[[], bool]) -> Iterator[Any]:
    """With columns given by number, skip a first row whose label is the only one not to recur."""
    head = list(islice(rows, 1))
    if head and not is_known():
        head += islice(rows, _ROWS_THAT_TELL - 1)
        counts = Counter(cells[1] for _, line, cells, fault in head if line and not fault)
        sheet, line, cells, fault = head[0]
        single = [label for label, count in counts.items() if count == 1]
        if counts.total() > 4 and line and not fault and single == cells[1:2]:
            recurs = False
            for row in chain(head[1:], rows):
                recurs |= row[2][1:2] == single
                yield row
            why = f"it is taken for a header, since no other row has the label '{single[0][:40]}'"
            yield head[0] if recurs else (sheet, line, [], why)
            return
    yield from chain(head, rows)


def groups_meta(column: str, key: str) -> dict[str, str]:
    """What `split` says about groups that come from a column, if there is one."""
    return {"groups_from": f"the column '{column}' ({key}.group)"} if column else {}


def optional_column(
    names: Sequence[str], given: str | None, usual: Iterable[str], taken: Sequence[int]
) -> int | None:
    """The place of an optional column: `ABSENT` if there is none, and None if a named one lacks."""
    keys = [column_key(name) for name in names]
    if given is None:
        places = (keys.index(key) for key in usual if key in keys)
        return next((place for place in places if place not in taken), ABSENT)
    if column_key(given) in keys:
        return keys.index(column_key(given))
    return ABSENT if given == "none" else None


def _read(file: SourceFile, choose: Choose, layout: Layout) -> Iterator[Any]:
    rows = read_rows(file.path, choose, layout)
    yield from islice(rows, 1)  # here, so that this process sees the header
    if layout.encoding and file.path.stat().st_size > _LARGE_BYTES:
        yield from read_ahead(map(tuple, rows))  # plain tuples travel faster
    else:
        yield from rows
