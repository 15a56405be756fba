"""Read a source's labelled tables as named rows, and account for every table and row.

All readers of tables go through here, so none can lose a row or leave an inference unreported.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.names import column_key
from stagework.sources.annotations.records import plain_answer
from stagework.sources.annotations.tools import SEVERAL, Tool, of_examples, tool_of
from stagework.sources.annotations.votes import Votes, names_in
from stagework.sources.files import SourceFile
from stagework.sources.labels.column import LabelColumn, NoLabels
from stagework.sources.labels.other_tables import OtherTable
from stagework.sources.labels.side_tables import SideTable
from stagework.sources.labels.split_columns import (
    SPLIT_NAMES,
    SplitColumn,
    optional_column,
)
from stagework.sources.parallel import read_ahead
from stagework.sources.skips import Skips
from stagework.sources.split_names import split_word
from stagework.sources.tables.column_names import may_steer_split
from stagework.sources.tables.read import SPLIT_ENDINGS, read_rows
from stagework.sources.tables.rows import (
    ABSENT,
    LONGEST_CELL,
    Choose,
    Columns,
    Layout,
    Listed,
    NoHeader,
    as_text,
)
from stagework.sources.tables.wanted import Places, WantedColumns
from stagework.store.labels import MOST_LABELS, canonical_label
from stagework.store.splits import TEST

_LARGE_BYTES = 1 << 20  # worth a second process
_ROWS_THAT_TELL = 1000  # whether a first row is a header
_MOST_ROWS_OF_NOTES = 50  # beside one for each label, as a legend has
_QUANTITIES = ("age", "score", "value", "price")
_NO_TRUTH = "it has no labels, so it cannot be tested on"
_SUBMISSION = re.compile(
    r"(?i)(sample|example)[\W_]*(sub(mission)?(?![a-z])|solution)|(^|/)submission\."
)
# The order of the cells that `read_rows` is asked for. The inputs follow the label's cells.
# Last come the other cells, packed.
_SPLIT, _LABEL = range(2)
_MOST_OTHER_COLUMNS, _LONGEST_ID = 64, 100


class TableRow(NamedTuple):
    table: str
    line: int
    inputs: dict[str, str]  # by role
    label: list[str]  # one cell, or one for each 0/1 column. `LabelColumn.read` takes them
    others: str  # the cells that the split may use, packed
    split: int


@dataclass
class Tables:
    settings: TableSettings
    labels: LabelColumn
    skips: Skips
    wanted: WantedColumns
    needs_all: bool = True  # whether a table without the columns is more likely data than notes

    def __post_init__(self) -> None:
        self.has_unlabelled_test = False
        self._splits = SplitColumn(self.settings, self.labels.key)
        self._column_keys: set[str] = set()  # of the usable tables
        self._label_cells: set[str] = set()
        self._rows_by_names = Counter[tuple[str, ...]]()
        self._votes = Votes[TableRow]()
        self._declared_kind: str | None = None
        self.has_exports = False
        # Of the table that is being read:
        self._chosen = ""
        self._roles: Sequence[str] = ()
        self._names: tuple[str, ...] = ()
        self._has_header = True
        self._tool: Tool | None = None
        self._side_tables: list[SideTable] = []
        self._joined: list[SideTable] = []

    def rows(self, files: Sequence[SourceFile]) -> Iterator[TableRow]:
        """Yield the rows. The caller must make an example of each, or list it with its line."""
        others: list[OtherTable] = []
        tables = [SideTable(file, self.settings) for file in files] if len(files) > 1 else []
        self._side_tables = [
            table
            for table in tables
            if table.steering and not self.wanted.find_in_export(table.header)
        ]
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
        yield from self._voted_rows()
        # A table that is plainly meant as data gives the most useful error, so it goes first.
        for table in sorted(others, key=lambda table: (table.may_be_notes, table.split == TEST)):
            self._leave_out(table)
        self._splits.check(self.skips.notes)

    def _voted_rows(self) -> Iterator[TableRow]:
        for row, label, why in self._votes.settled(self.settings.given_kind or self._declared_kind):
            if label is None:
                self.skips.left_out(row.table, why, row.line)
            else:
                yield row._replace(label=[label])
        self.labels.agreement = self._votes.agreement()

    def _vote(self, tool: Tool, row: TableRow, item: str, person: str, verdict: str) -> None:
        (cell,) = row.label
        if why := tool.why_unlabelled(verdict, names_in(cell, tool.separator)):
            self.skips.left_out(row.table, why, row.line)
            return
        split = split_word(row.table.rpartition("/")[2]), row.split
        example = item, *row.inputs.values(), split
        self._votes.add(example, person or row.table, cell, tool, row)

    @property
    def input_names(self) -> list[str]:
        """The names that the inputs' columns had in most of the rows that were read."""
        return [name for names, _ in self._rows_by_names.most_common(1) for name in names]

    def _new_rows(
        self, file: SourceFile, rows: Iterator[TableRow], earlier: Counter[int]
    ) -> Iterator[TableRow]:
        """Skip the rows that tables of the same stem had. `earlier` counts those rows' hashes."""
        seen = Counter[int]()
        repeated = 0
        for row in rows:
            cells = map(canonical_label, (*row.inputs.values(), *row.label))
            seen[key := hash((*cells, row.split))] += 1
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
        skips, kind = self.skips, self.labels.kind
        layout = Layout(self.settings.encoding, self.settings.separator)
        inputs_start = _LABEL + self.labels.width
        count = 0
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
            if self._tool:
                *cells, item, person, verdict, packed = cells
                cells.append(packed)
            if not isinstance(answer := plain_answer(cells[_LABEL]), str):
                answer = Listed(json.dumps(answer, ensure_ascii=False))
            cells[_LABEL] = answer
            label, inputs = cells[_LABEL:inputs_start], cells[inputs_start:-1]
            packed, split = cells.pop(), self._splits.read(cells[_SPLIT])
            for table in self._joined:
                packed += table.cells_for(packed)
            if layout.encoding != "utf-8" and not sample and not "".join(cells).isascii():
                sample = next(cell for cell in (*inputs, *cells) if not cell.isascii())
            if len(self._label_cells) < MOST_LABELS:
                self._label_cells.add(cells[_LABEL])
            if split == TEST and not any(label) and not kind.may_be_empty:
                skips.left_out(name, _NO_TRUTH, line)
                self.has_unlabelled_test = True
            else:
                named = dict(zip(self._roles, inputs, strict=False))
                row = TableRow(name, line, named, label, packed, split)
                if self._tool:
                    self._vote(self._tool, row, item, person, verdict)
                else:
                    yield row
        skips.rows_found += count
        self._rows_by_names[self._names] += count
        if count and self.wanted.says_roles and not self.settings.label:
            _refuse_rival_labels(file, self.labels, self.settings)
        if not count:
            skips.left_out(file.name, "it has a header and no rows")
        self._note_layout(file.name, layout, sample)

    def _note_layout(self, name: str, layout: Layout, sample: str) -> None:
        notes, key = self.skips.notes, self.labels.key
        parts = [
            self._tool and f"an export of {self._tool.name}",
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
        """Find the wanted columns and the split, and note which they are."""
        written, self._tool = header, tool_of(header) if self.labels.width == 1 else None
        asked = {*self.settings.steering_keys, *map(column_key, self.settings.label_columns)}
        if (places := self.wanted.find_in_export(written, asked)) is None:
            return None
        header = of_examples(written, asked)
        names = [name if places.in_header else f"#{n}" for n, name in enumerate(header, 1)]
        wanted = [*places.label, *places.inputs.values()]
        if (split := optional_column(names, self.settings.split, SPLIT_NAMES, wanted)) is None:
            return None
        chosen = [split, *wanted]
        self._roles = self.wanted.roles
        self._names = tuple(names[place] for place in places.inputs.values())
        self._has_header = places.in_header
        self.labels.name = names[chosen[_LABEL]]
        self._column_keys.update(map(column_key, names))
        unused = (name for n, name in enumerate(names) if name and n not in chosen)
        self.skips.unused_columns |= dict.fromkeys(unused)

        inputs = places.inputs.items()
        said = ((role, place) for role, place in inputs if not role.startswith("file "))
        roles = [(role, [place]) for role, place in said if self.wanted.says_roles]
        roles += [("label", places.label), ("split", [split])]
        self._chosen = "; ".join(
            f"{role}: " + listing((repr(names[place][:40]) for place in columns), 5)
            for role, columns in roles
            if columns != [ABSENT]
        )
        has_flags = isinstance(self.settings.label, list)
        others = self._other_columns(names, places, split)
        if tool := self._tool:
            self.has_exports = True
            self._declared_kind = "multilabel" if SEVERAL in written else self._declared_kind
            person = next((written.index(name) for name in tool.person if name in written), ABSENT)
            chosen += [written.index(tool.item), person, written.index(tool.verdict)]
        return Columns(chosen, places.in_header, None if has_flags else _LABEL, others)

    def _other_columns(
        self, names: Sequence[str], places: Places, split: int
    ) -> list[tuple[int, str, int]]:
        """Choose the cells to keep for the split, and the side tables that add to them."""
        keys = {table: table.join_on(names) for table in self._side_tables}
        self._joined = [table for table, key in keys.items() if key]
        needed = self.settings.steering_keys | {column_key(key) for key in keys.values() if key}
        unwanted = {split, *places.label} | {
            place
            for role, place in places.inputs.items()
            if role not in self.wanted.categories and not may_steer_split(names[place])
        }
        columns = [
            (place, as_text(name), LONGEST_CELL if column_key(name) in needed else _LONGEST_ID)
            for place, name in enumerate(names)
            if name and (place not in unwanted or column_key(name) in needed)
        ]
        columns.sort(key=lambda column: (-column[2], not may_steer_split(column[1])))
        return columns[:_MOST_OTHER_COLUMNS]

    def _leave_out(self, table: OtherTable) -> None:
        """List a table without the columns, or stop if losing it would change the data."""
        cause = self._why_unusable(table.header)
        is_unlabelled = table.has_only(self._column_keys)
        may_be_notes = table.split is None and (table.may_be_notes or not self.needs_all)
        labels = set(map(canonical_label, self._label_cells)) - {""}
        most_rows = _MOST_ROWS_OF_NOTES + len(labels) * self.labels.kind.has_names
        joined = (side for side in self._side_tables if side.file == table.file and side.matches)
        if (side := next(joined, None)) and not table.looks_like_examples(labels, most_rows, False):
            self.skips.used(table.name)
            self.skips.notes.inferred(f"joined on '{side.key}', for the split.", table.name)
        elif is_unlabelled and table.split == TEST:
            self.skips.left_out(table.name, _NO_TRUTH)
            self.has_unlabelled_test = True
        elif self._column_keys and may_be_notes:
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
        given = self.settings.split
        if self.wanted.find(header) and optional_column(header, given, (), ()) is None:
            return (
                f"there is no column '{given}' ({self.labels.key}.split). Found: {listing(header)}."
            )
        return self.wanted.explain(header)


def _refuse_rival_labels(file: SourceFile, labels: LabelColumn, settings: TableSettings) -> None:
    """Stop if the label was guessed by a name such as `age`, beside columns that mark findings."""
    if column_key(labels.name) not in _QUANTITIES:
        return
    table = SideTable(file, settings)
    marks = {
        name: {canonical_label(row.get(name, "")) for row in table.sample} for name in table.header
    }
    flags = [
        name
        for name in marks
        if name != labels.name and {"1"} <= marks[name] <= {"1", "0", "-1", ""}
    ]
    if len(flags) > 1:
        raise StageworkError(
            f"{file.name}: the label could be the column '{labels.name}', or the 0/1 columns "
            f"{listing(flags, 30)}. Set {labels.key}.label to the one, or to a list of the others."
        )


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
    rows = (row[:4] for row in read_rows(file.path, choose, layout))  # plain tuples travel faster
    yield from islice(rows, 1)  # here, so that this process sees the header
    if layout.encoding and file.path.stat().st_size > _LARGE_BYTES:
        yield from read_ahead(rows)
    else:
        yield from rows
