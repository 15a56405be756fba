"""Read a source's labelled tables as named rows, and account for every table and row.

All readers of tables go through here, so none can lose a row or leave an inference unreported.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.sources.files import SourceFile
from stagework.sources.labels.column import LabelColumn, NoLabels
from stagework.sources.labels.other_tables import OtherTable
from stagework.sources.labels.split_columns import (
    SPLIT_NAMES,
    SplitColumn,
    never_tested,
    optional_column,
)
from stagework.sources.parallel import read_ahead
from stagework.sources.skips import Skips
from stagework.sources.tables.read import SPLIT_ENDINGS, read_rows
from stagework.sources.tables.rows import ABSENT, Choose, Columns, Layout, NoHeader, column_key
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.labels import MOST_LABELS, canonical_label
from stagework.store.splits import NEVER_TESTED, NOT_GIVEN, TEST

_LARGE_BYTES = 1 << 20  # worth a second process
_ROWS_THAT_TELL = 1000  # whether a first row is a header
_MOST_ROWS_OF_NOTES = 50  # beside one for each label, as a legend has
_NO_TRUTH = "it has no labels, so it cannot be tested on"
_SUBMISSION = re.compile(
    r"(?i)(sample|example)[\W_]*(sub(mission)?(?![a-z])|solution)|(^|/)submission\."
)
# The order of the cells that `read_rows` is asked for. The inputs follow the label's cells.
_GROUP, _SPLIT, _LABEL = range(3)


class TableRow(NamedTuple):
    table: str
    line: int
    inputs: dict[str, str]  # by role
    label: list[str]  # one cell, or one for each 0/1 column. `LabelColumn.read` takes them
    group: str  # empty if the table gives none
    split: int


@dataclass
class Tables:
    settings: TableSettings
    labels: LabelColumn
    skips: Skips
    wanted: WantedColumns
    group_names: Sequence[str] = ()  # the `column_key`s that are taken for the group, best first
    needs_all: bool = True  # whether a table without the columns is more likely data than notes

    def __post_init__(self) -> None:
        self.group_column = ""  # once a table has one
        self.has_unlabelled_test = False
        self._splits = SplitColumn(self.settings, self.labels.key)
        self._column_keys: set[str] = set()  # of the usable tables
        self._label_cells: set[str] = set()
        # Of the table that is being read:
        self._chosen = ""
        self._has_header = True

    def rows(self, files: Sequence[SourceFile]) -> Iterator[TableRow]:
        """Yield the rows. The caller must make an example of each, or list it with its line."""
        others: list[OtherTable] = []
        stems = [file.name if file.ending in SPLIT_ENDINGS else file.stem for file in files]
        # Sets such as SNLI ship the same rows in two formats.
        twins = {stem: Counter[int]() for stem, count in Counter(stems).items() if count > 1}
        for file, stem in zip(files, stems, strict=True):
            if _SUBMISSION.search(file.name) and len(files) > 1:
                self.skips.left_out(file.name, "it is a sample submission, with made-up labels")
                continue
            try:
                rows = self._file_rows(file, others)
                yield from self._new_rows(file, rows, twins[stem]) if stem in twins else rows
            except NoHeader as error:
                others.append(OtherTable(file, "", error.found, file.ending in (".txt", ".json")))
            except Unreadable as error:
                raise StageworkError(f"{file.name}: {error}.") from None
        # A table that is plainly meant as data gives the most useful error, so it goes first.
        for table in sorted(others, key=lambda table: (table.may_be_notes, table.split == TEST)):
            self._leave_out(table)
        self._splits.check(self.skips.notes)

    def _new_rows(
        self, file: SourceFile, rows: Iterator[TableRow], earlier: Counter[int]
    ) -> Iterator[TableRow]:
        """Skip the rows that tables of the same stem had. `earlier` counts those rows' hashes."""
        seen = Counter[int]()
        repeated = 0
        for row in rows:
            cells = map(canonical_label, (*row.inputs.values(), *row.label))
            seen[key := hash((*cells, row.group, row.split))] += 1
            if seen[key] > earlier[key]:
                yield row
            else:
                repeated += 1
        earlier |= seen
        if repeated:
            self.skips.rows_found -= repeated
            why = f"{repeated:,} of its {seen.total():,} rows are in a table of the same name"
            self.skips.left_out(file.name, why)

    def _file_rows(self, file: SourceFile, others: list[OtherTable]) -> Iterator[TableRow]:
        skips, kind, roles = self.skips, self.labels.kind, self.wanted.roles
        layout = Layout(self.settings.encoding, self.settings.separator)
        inputs_start = _LABEL + self.labels.width
        count = ungrouped = 0
        sample = ""  # a cell that is not ASCII, to check the encoding by
        rows = _without_header(_read(file, self._choose, layout), lambda: self._has_header)
        for sheet, line, cells, fault in rows:
            name = f"{file.name}/{sheet}" if sheet else file.name
            if not line:  # a whole sheet
                if cells:
                    others.append(OtherTable(file, sheet, cells, True))
                else:
                    skips.left_out(name, fault)
                continue
            count += 1
            if fault:
                skips.bad(name, fault, line, cells if kind.is_one_class else (), False)
                continue
            label, inputs = cells[_LABEL:inputs_start], cells[inputs_start:]
            group, split = cells[_GROUP], self._splits.read(cells[_SPLIT])
            if layout.encoding != "utf-8" and not sample and not "".join(cells).isascii():
                sample = next(cell for cell in (*inputs, *cells) if not cell.isascii())
            if self.group_column and not group and split == NOT_GIVEN:
                split = NEVER_TESTED
                ungrouped += 1
            if len(self._label_cells) < MOST_LABELS:
                self._label_cells.add(cells[_LABEL])
            if split == TEST and not any(label) and not kind.may_be_empty:
                skips.left_out(name, _NO_TRUTH, line)
                self.has_unlabelled_test = True
            else:
                named = dict(zip(roles, inputs, strict=False))
                yield TableRow(name, line, named, label, group, split)
        skips.rows_found += count
        if not count:
            skips.left_out(file.name, "it has a header and no rows")
        self._note_layout(file.name, layout, sample)
        if ungrouped:
            skips.notes.inferred(never_tested(ungrouped, self.group_column), file.name)

    def _note_layout(self, name: str, layout: Layout, sample: str) -> None:
        notes, key = self.skips.notes, self.labels.key
        parts = [
            layout.encoding and f"encoding: {layout.encoding}",
            layout.separator and f"separator: {layout.separator!r}",
            self._chosen,
        ]
        where = f" The header is line {layout.header_line}." if layout.header_line else ""
        if layout.separator and not layout.header_line:
            where = " There is no header."
        notes.inferred(f"{'; '.join(filter(None, parts))} (keys of {key}).{where}", name)
        if sample and layout.encoding and not layout.encoding.startswith("utf"):
            start = max(next(n for n, letter in enumerate(sample) if not letter.isascii()) - 20, 0)
            reading = f"read as {layout.encoding}, which gives '{sample[start : start + 60]}'."
            if self.settings.encoding:
                notes.inferred(reading, name)
            else:
                notes.warn(f"{reading} If that is garbled, set {key}.encoding.", name)

    def _choose(self, header: Sequence[str]) -> Columns | None:
        """Find the wanted columns, the group and the split, and note which they are."""
        if (places := self.wanted.find(header)) is None:
            return None
        names = [name if places.in_header else f"#{n}" for n, name in enumerate(header, 1)]
        # The first input may be the group too, as a path is that names a patient.
        first_input, *other_inputs = places.inputs.values()
        taken = [*places.label, *other_inputs]
        group = optional_column(names, self.settings.group, self.group_names, taken)
        split = optional_column(names, self.settings.split, SPLIT_NAMES, [first_input, *taken])
        if group is None or split is None:
            return None
        chosen = [group, split, *places.label, *places.inputs.values()]
        self._has_header = places.in_header
        self.labels.name = names[chosen[_LABEL]]
        self.group_column = names[group] if group != ABSENT else self.group_column
        self._column_keys.update(map(column_key, names))
        unused = (name for n, name in enumerate(names) if name and n not in chosen)
        self.skips.unused_columns |= dict.fromkeys(unused)

        inputs = places.inputs.items()
        roles = [(role, [place]) for role, place in inputs if self.wanted.says_roles]
        roles += [("label", places.label), ("group", [group]), ("split", [split])]
        self._chosen = "; ".join(
            f"{role}: " + listing((repr(names[place][:40]) for place in columns), 5)
            for role, columns in roles
            if columns != [ABSENT]
        )
        has_flags = isinstance(self.settings.label, list)
        return Columns(chosen, places.in_header, None if has_flags else _LABEL)

    def _leave_out(self, table: OtherTable) -> None:
        """List a table without the columns, or stop if losing it would change the data."""
        cause = self._why_unusable(table.header)
        is_unlabelled = table.has_only(self._column_keys)
        may_be_notes = table.split is None and (table.may_be_notes or not self.needs_all)
        if is_unlabelled and table.split == TEST:
            self.skips.left_out(table.name, _NO_TRUTH)
            self.has_unlabelled_test = True
        elif self._column_keys and may_be_notes:
            labels = set(map(canonical_label, self._label_cells)) - {""}
            most_rows = _MOST_ROWS_OF_NOTES + len(labels) * self.labels.kind.has_names
            # Without `needs_all`, the inputs that no table labels are counted as lost anyway.
            if not is_unlabelled and table.looks_like_examples(labels, most_rows, self.needs_all):
                raise StageworkError(
                    f"{table.name} looks like more data, but lacks the other tables' columns. "
                    f"Found: {listing(table.header)}. Give it their names, or take it out of the "
                    "data."
                )
            self.skips.left_out(table.name, cause)
        else:
            if table.split == TEST and not self._column_keys:
                cause += " If it is a test file without labels, give the training file instead."
            raise NoLabels(f"{table.name}: {cause}", table.header)

    def _why_unusable(self, header: Sequence[str]) -> str:
        for key, given in {"split": self.settings.split, "group": self.settings.group}.items():
            if self.wanted.find(header) and optional_column(header, given, (), ()) is None:
                setting = f"{self.labels.key}.{key}"
                return f"there is no column '{given}' ({setting}). Found: {listing(header)}."
        return self.wanted.explain(header)


def _without_header(rows: Iterator[Any], has_header: Callable[[], bool]) -> Iterator[Any]:
    """With columns given by number, skip a first row whose label is the only one not to recur."""
    head = list(islice(rows, 1))
    if head and not has_header():
        head += islice(rows, _ROWS_THAT_TELL - 1)
        labels = list(map(_label_of, head))
        counts = Counter(label for label in labels if label is not None)
        first = labels[0]
        singles = [label for label, count in counts.items() if count == 1]
        if first is not None and counts.total() > 4 and singles == [first]:
            recurs = False
            for row in chain(head[1:], rows):
                recurs |= _label_of(row) == first
                yield row
            sheet, line, _, _ = head[0]
            why = f"it is taken for a header, since no other row has the label '{first[:40]}'"
            yield head[0] if recurs else (sheet, line, [], why)
            return
    yield from chain(head, rows)


def _label_of(row: Any) -> str | None:
    _, line, cells, fault = row
    return cells[_LABEL] if line and not fault else None


def _read(file: SourceFile, choose: Choose, layout: Layout) -> Iterator[Any]:
    rows = read_rows(file.path, choose, layout)
    yield from islice(rows, 1)  # here, so that this process sees the header
    if layout.encoding and file.path.stat().st_size > _LARGE_BYTES:
        yield from read_ahead(map(tuple, rows))  # plain tuples travel faster
    else:
        yield from rows
