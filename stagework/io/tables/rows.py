"""Finding the header among rows of cells, and taking the wanted columns from those below it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any, NamedTuple

from stagework.core.errors import Unreadable

LINES_SEARCHED = 50  # for the header
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x00\x1a"))


class Columns(NamedTuple):
    """The places of the wanted columns. `in_header` is False for a table that has no header."""

    places: list[int]
    in_header: bool = True
    list_at: int | None = None  # the one among them that may hold a JSON list


class Exact(str):
    """A cell that its file holds as a number, so that its point is surely the decimal one."""


class Listed(str):
    """A cell that its file holds as a list, in JSON."""


Choose = Callable[[Sequence[str]], Columns | None]


class Row(NamedTuple):
    sheet: str  # empty unless the file holds several tables
    line: int
    cells: list[str]  # of the wanted columns
    fault: str | None = None


class NoHeader(Unreadable):
    def __init__(self, found: Sequence[str]) -> None:
        super().__init__("its columns cannot be told")
        self.found = [name for name in found if name]


def column_key(name: str) -> str:
    """Reduce a column's name so that case, spacing and punctuation do not matter."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", folded) or folded.strip()


def as_text(cell: Any) -> str:
    if type(cell) is not str:
        if isinstance(cell, Exact | Listed):
            return cell
        if cell is None or (not isinstance(cell, Sized) and cell != cell):
            return ""  # NaN is how pandas writes a gap
        if isinstance(cell, float):
            return Exact(cell)
        cell = str(cell)
    if not cell.isascii() or not cell.isprintable():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    elif "  " not in cell:
        return cell.strip()
    return " ".join(cell.split())


def body_rows(
    rows: Iterable[tuple[int, Sequence[Any]]],
    header: Sequence[str],
    columns: Columns,
    sheet: str = "",
    bounded: bool = True,
) -> Iterator[Row]:
    names = [header[place] for place in columns.places] if columns.in_header else None
    for line, cells in rows:
        wanted = [as_text(cells[place]) if place < len(cells) else "" for place in columns.places]
        if bounded and any(map(as_text, cells[len(header) :])):
            yield Row(sheet, line, [], "the row has more cells than the table has columns")
        elif wanted == names:
            yield Row(sheet, line, [], "the row repeats the header")
        elif any(wanted) or any(map(as_text, cells)):
            yield Row(sheet, line, wanted)


def likeliest(headers: Iterable[Sequence[str]]) -> Sequence[str]:
    """Pick the first header with the most names. An index column's empty name is ignored."""
    return max(headers, key=lambda header: (sum(map(bool, header[1:])), any(header)), default=[])


def of_several(tables: Iterable[Iterator[Row]]) -> Iterator[Row]:
    """Yield the rows of every table that has the wanted columns, or raise if none has."""
    failures, any_read = [], False
    for table in tables:
        try:
            yield from table
            any_read = True
        except NoHeader as failure:
            failures.append(failure.found)
    if not any_read:
        raise NoHeader(likeliest(failures))


def grid_rows(rows: Iterable[Sequence[Any]], choose: Choose, sheet: str) -> Iterator[Row]:
    numbered = enumerate(rows, 1)
    seen = []
    for line, cells in islice(numbered, LINES_SEARCHED):
        seen.append(header := [as_text(cell) for cell in cells])
        if columns := choose(header):
            first = [] if columns.in_header else [(line, cells)]
            yield from body_rows(chain(first, numbered), header, columns, sheet, bounded=False)
            return
    raise NoHeader(likeliest(seen))
