"""Find the header among rows of cells, and take the wanted columns from the rows below it."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from stagework.core.errors import Unreadable
from stagework.store.other_cells import pack

LINES_SEARCHED = 50  # for the header
LONGEST_CELL = 10_000_000  # characters
ABSENT = -1  # the place of an optional column that a table lacks. Its cells are empty
SPREADSHEET_ERRORS = {"#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}
_TOO_MANY_CELLS = "the row has more cells than the table has columns; a cell may need quotes"
_UNDECODED = re.compile("[\udc80-\udcff]")
_NESTED = {list, dict}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x00\x1a"))


class Columns(NamedTuple):
    """The places of the wanted columns. `in_header` is False for a table that has no header."""

    places: list[int]
    in_header: bool = True
    label_at: int | None = None  # the index in `places` of a single label column
    # Cells that are kept for the split, each as its place, its name and the longest that counts.
    # They follow the wanted cells, packed into one, and never make a row faulty.
    others: Sequence[tuple[int, str, int]] | None = None
    # For predictions: the cells that come along unchanged. Then a blank row is a row too.
    kept: Sequence[int] | None = None
    blanks_nested: bool = False  # for a look at every column: a list is then empty, and no fault
    is_verbatim: bool = False  # whether texts keep every character, since offsets point into them

    def text(self, cell: Any) -> str:
        return cell if self.is_verbatim and isinstance(cell, str) else as_text(cell)

    def unchanged(self, cells: Sequence[Any]) -> list[Any]:
        values = (cells[place] if 0 <= place < len(cells) else None for place in self.kept or ())
        return [_NUMBERS[type(cell)](cell) if type(cell) in _NUMBERS else cell for cell in values]

    def packed(self, cells: Sequence[Any]) -> list[str]:
        if self.others is None:
            return []
        count = len(cells)
        return [
            pack(
                (name, as_text(cell))
                for place, name, longest in self.others
                if place < count and type(cell := cells[place]) not in _NESTED
                if type(cell) is not str or len(cell) <= longest
            )
        ]


@dataclass
class Layout:
    """How a table was saved, as far as that has to be inferred."""

    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None


class Exact(str):
    """A cell that its file holds as a number, so that its point is surely the decimal one."""


class Whole(str):
    """A cell that its file holds as a whole number, in JSON."""


class Listed(str):
    """A cell that its file holds as a list, in JSON."""


UNCOMPUTED = Exact("=")  # stands for a formula that was saved without its value
_NUMBERS: dict[type, Callable[[Any], object]] = {
    Whole: int,
    Exact: lambda cell: None if cell is UNCOMPUTED else float(cell),
}

Choose = Callable[[Sequence[str]], Columns | None]


class Row(NamedTuple):
    sheet: str  # empty unless the file holds several tables
    line: int  # 0 for a whole sheet that is not read. Then the cells are its header
    cells: list[str]  # of the wanted columns. With a fault, the cells that may be its label
    fault: str | None = None
    kept: Sequence[Any] = ()


class NoHeader(Unreadable):
    def __init__(self, header: Sequence[str], sheet: str = "") -> None:
        super().__init__("its columns cannot be told")
        self.found = [name for name in header if name]
        self.sheet = sheet


def is_blank(cell: Any) -> bool:
    """Whether it is None, or one of pandas' ways to write a gap: NA, NaN or NaT."""
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return not isinstance(cell, Sized) and bool(cell != cell)


def as_text(cell: Any) -> str:
    """Convert a cell to text, with single spaces and without invisible characters."""
    if type(cell) is not str:
        if isinstance(cell, Exact | Listed):
            return cell
        if is_blank(cell):
            return ""
        if isinstance(cell, float | np.floating):
            return Exact(cell)
        cell = str(cell)
    if not cell.isascii() or not cell.isprintable():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    elif "  " not in cell:
        return cell.strip()
    return " ".join(cell.split())


def _with_line_breaks(cell: str) -> str:
    """Convert a label's cell, in which they may separate labels. A list may just be wrapped."""
    lines = list(filter(None, map(as_text, cell.splitlines())))
    return (" " if cell.lstrip().startswith(("[", "(", "{")) else "\n").join(lines)


def body_rows(
    rows: Iterable[tuple[int, Sequence[Any]]],
    header: Sequence[str],
    columns: Columns,
    ends_empty: bool = False,
    sheet: str | None = None,
) -> Iterator[Row]:
    """Take the wanted cells from each row, and mark faulty rows.

    Only rows that are cut from lines, and so have no `sheet`, can have a cell too many. If they
    may end with an empty cell, a stray separator pushes just that one past the last column.
    """
    width = len(header)
    name = sheet or ""
    label_places = [] if columns.label_at is None else [columns.places[columns.label_at]]
    names = [header[place] if place != ABSENT else "" for place in columns.places]
    last = max(columns.places, default=0)
    text = columns.text if columns.is_verbatim else as_text
    blanks: list[Row] = []  # they count only if a filled row follows
    for line, cells in rows:
        count = len(cells)
        wanted = [text(cells[place]) if 0 <= place < count else "" for place in columns.places]
        for place in label_places:
            if place < count and type(cells[place]) is str and "\n" in cells[place]:
                wanted[columns.places.index(place)] = _with_line_breaks(cells[place])
        # Some writers leave out the blanks at a row's end, but those are seldom most of it.
        is_cut = sheet is None and 2 * count < width and count <= last
        if sheet is None and count > width and any(map(as_text, cells[width - ends_empty :])):
            # The stray separator may be before the label, after it, or within it.
            places = (place + shift for place in label_places for shift in (0, count - width))
            guesses = [as_text(cells[place]) for place in places]
            row = Row(name, line, guesses, _TOO_MANY_CELLS)
        elif columns.kept is not None and is_cut and any(wanted):
            row = Row(name, line, [], f"the row has only {count} of the {width} cells")
        elif sheet is not None and any(cell is UNCOMPUTED for cell in wanted):
            row = Row(name, line, [], "a formula has no stored value; open and save the workbook")
        elif wanted == names and columns.in_header:
            row = Row(name, line, [], "the row repeats the header")
        elif any(wanted) or any(map(as_text, cells)):
            row = _row(name, line, wanted, columns.label_at, columns.packed(cells))
        elif columns.kept is None or (sheet is None and not count and width > 1):
            continue
        elif sheet is None and count == width == 1:  # written as "", so surely a row
            row = Row(name, line, wanted)
        else:
            blanks.append(Row(name, line, wanted))
            continue
        if columns.kept is not None:
            yield from blanks
            blanks.clear()
            row = row._replace(kept=columns.unchanged(cells))
        yield row


def typed_row(sheet: str, line: int, cells: Sequence[Any], columns: Columns) -> Row:
    """Make a row from typed values, as JSON and Parquet have. Only the label may be a list."""
    values = [None if place == ABSENT else cells[place] for place in columns.places]
    label_at = columns.label_at
    if label_at is not None and isinstance(values[label_at], list):
        listed = json.dumps(values[label_at], ensure_ascii=False, default=str)
        values[label_at] = Listed(as_text(listed))
    if columns.blanks_nested:
        values = [None if type(value) in _NESTED else value for value in values]
    if not _NESTED.isdisjoint(map(type, values)):
        row = Row(sheet, line, [], "a value is a list or an object, not a text")
    else:
        texts = list(map(columns.text if columns.is_verbatim else as_text, values))
        row = _row(sheet, line, texts, label_at, columns.packed(cells))
    return row._replace(kept=columns.unchanged(cells)) if columns.kept else row


def _row(sheet: str, line: int, cells: list[str], label_at: int | None, others: list[str]) -> Row:
    if max(map(len, cells), default=0) > LONGEST_CELL:
        return Row(sheet, line, [], f"a cell is above the limit of {LONGEST_CELL:,} characters")
    if not (whole := "".join(cells)).isascii() and _UNDECODED.search(whole):
        fault = "its bytes do not fit the encoding (the task's ingest.encoding)"
        return Row(sheet, line, [] if label_at is None else [cells[label_at]], fault)
    return Row(sheet, line, cells + others)


def likeliest(headers: Iterable[Sequence[str]]) -> Sequence[str]:
    """Pick the first header with the most names. An index column's empty name is ignored."""
    return max(headers, key=lambda header: (sum(map(bool, header[1:])), any(header)), default=[])


def of_several(tables: Iterable[Iterator[Row]]) -> Iterator[Row]:
    """Yield the rows of every table that has the wanted columns, or raise if none has."""
    failures = []
    any_read = False
    for table in tables:
        try:
            yield from table
            any_read = True
        except NoHeader as failure:
            failures.append(failure)
    if not any_read:
        raise NoHeader(likeliest(failure.found for failure in failures))
    for lost in failures:
        if lost.sheet:
            reason = "it holds no table with the others' columns"
            yield Row(lost.sheet, 0, lost.found, reason)


def grid_rows(rows: Iterable[Sequence[Any]], choose: Choose, sheet: str) -> Iterator[Row]:
    numbered = enumerate(rows, 1)
    seen = []
    for line, cells in islice(numbered, LINES_SEARCHED):
        seen.append(header := [as_text(cell) for cell in cells])
        if columns := choose(header):
            first = [] if columns.in_header else [(line, cells)]
            yield from body_rows(chain(first, numbered), header, columns, sheet=sheet)
            return
    raise NoHeader(likeliest(seen), sheet)
