"""Rows of a table, from CSV, TSV, JSON, JSON Lines or xlsx, however the file was saved."""

import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from stagework.core.errors import Unreadable
from stagework.formats.delimited import split_line, split_rows
from stagework.formats.streams import open_bytes, open_text
from stagework.sources.files import DAMAGED_ARCHIVE

ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls")
_SEPARATORS = "\t,;|"
_LINES_SEARCHED = 50  # for the header
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x00\x1a"))


class Columns(NamedTuple):
    """The places of the wanted columns. `in_header` is False for a table that has no header."""

    places: list[int]
    in_header: bool = True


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
    """What is left of a header when case, spacing and punctuation are ignored."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", folded) or folded.strip()


def read_rows(path: Path, choose: Choose) -> Iterator[Row]:
    """The rows below the first line that `choose` takes for the header. Empty rows are no rows."""
    try:
        with open_bytes(path) as file:
            magic = file.read(4)
        if magic == b"\xd0\xcf\x11\xe0":
            raise Unreadable("it is an old or encrypted Excel file; save it as plain xlsx or CSV")
        if magic == b"PK\x03\x04":
            yield from _of_several(_workbook(path, choose))
            return
        with open_text(path) as text:
            lines = ((number, line.rstrip("\n")) for number, line in enumerate(text, 1))
            head = list(
                islice(
                    (entry for entry in lines if entry[1].strip() or entry[0] > 1), _LINES_SEARCHED
                )
            )
            if any(re.match(r'\s*(\{\s*("|$)|\[\s*([{\[]|$))', line) for _, line in head[:5]):
                yield from _json(head, lines, choose)
            else:
                yield from _delimited(head, lines, choose)
    except DAMAGED_ARCHIVE as error:
        raise Unreadable(f"it is cut off or damaged ({error})") from None


def as_text(cell: Any) -> str:
    if not isinstance(cell, str):
        cell = "" if cell is None or cell != cell else str(cell)  # NaN is how pandas writes a gap
    if not cell.isascii() or not cell.isprintable():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return " ".join(cell.split())


def _body(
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


def _likeliest(headers: Iterable[Sequence[str]]) -> Sequence[str]:
    """The first of the fullest. An index column's missing name is not held against a header."""
    return max(headers, key=lambda header: (sum(map(bool, header[1:])), any(header)), default=[])


def _delimited(
    head: list[tuple[int, str]], rest: Iterator[tuple[int, str]], choose: Choose
) -> Iterator[Row]:
    def usual_width(separator: str) -> int:
        widths = sorted(len(split_line(line, separator)) for _, line in head if line.strip())
        return widths[len(widths) // 2] if widths else 0

    separators = sorted(
        _SEPARATORS,
        key=lambda separator: (separator != "\t" or usual_width("\t") < 2, -usual_width(separator)),
    )
    for index, (_, line) in enumerate(head):
        for separator in separators:
            header = [as_text(cell) for cell in split_line(line, separator)]
            if columns := choose(header):
                lines = chain(head[index + columns.in_header :], rest)
                yield from _body(split_rows(lines, separator, len(header)), header, columns)
                return
    rows = [split_line(line, separators[0]) for _, line in head if line.strip()]
    width = usual_width(separators[0])
    raise NoHeader(_likeliest([as_text(cell) for cell in row] for row in rows if len(row) == width))


def _of_several(tables: Iterable[Iterator[Row]]) -> Iterator[Row]:
    """The rows of those tables that have the columns. At least one must."""
    failures, any_read = [], False
    for table in tables:
        try:
            yield from table
            any_read = True
        except NoHeader as failure:
            failures.append(failure.found)
    if not any_read:
        raise NoHeader(_likeliest(failures))


def _grid(rows: Iterable[Sequence[Any]], choose: Choose, sheet: str) -> Iterator[Row]:
    numbered = enumerate(rows, 1)
    seen = []
    for line, cells in islice(numbered, _LINES_SEARCHED):
        seen.append(header := [as_text(cell) for cell in cells])
        if columns := choose(header):
            first = [] if columns.in_header else [(line, cells)]
            yield from _body(chain(first, numbered), header, columns, sheet, bounded=False)
            return
    raise NoHeader(_likeliest(seen))


def _workbook(path: Path, choose: Choose) -> Iterator[Iterator[Row]]:
    import openpyxl

    with open_bytes(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, OSError, ValueError, SyntaxError):
            raise Unreadable("it is a zip file but not an xlsx workbook") from None
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state a wrong size
            yield _grid(
                sheet.iter_rows(values_only=True), choose, sheet.title if len(sheets) > 1 else ""
            )


def _parsed(text: str) -> Any:
    """Numbers stay as they were written, as they would in a CSV file."""
    try:
        return _DECODER.decode(text.strip().lstrip("\ufeff").removesuffix(","))
    except (ValueError, RecursionError) as error:
        return error


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def _json(
    head: list[tuple[int, str]], rest: Iterator[tuple[int, str]], choose: Choose
) -> Iterator[Row]:
    filled = [line for _, line in head if line.strip()]
    is_document = len(filled) == 1 or filled[0].lstrip().startswith("[") or filled[0].strip() == "{"
    lines: Iterable[tuple[int, str]] = chain(head, rest)
    if is_document:
        lines = list(lines)
        document = _parsed("\n".join(line for _, line in lines))
        if not isinstance(document, Exception):
            yield from _of_several(_document(document, choose))
            return
        if not any(isinstance(_parsed(line), dict) for line in filled):
            raise Unreadable(f"it is not valid JSON: {document}")
    records = ((number, _parsed(line)) for number, line in lines if line.strip(" \t[]\x1a"))
    yield from _records(records, choose, "")


def _document(document: Any, choose: Choose, sheet: str = "") -> Iterator[Iterator[Row]]:
    if isinstance(document, list):
        if document and isinstance(document[0], list):
            yield _grid(
                (row if isinstance(row, list) else [row] for row in document), choose, sheet
            )
        else:
            yield _records(enumerate(document, 1), choose, sheet)
    elif isinstance(document, dict):
        values = list(document.values())
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            yield from _document([document["columns"], *document["data"]], choose, sheet)
        elif choose(list(document)) is None:
            for name, value in document.items():
                yield from _document(value, choose, name) if isinstance(value, list) else ()
            yield _records(
                enumerate(values if all(isinstance(v, dict) for v in values) else [document], 1),
                choose,
                sheet,
            )
        elif all(isinstance(value, list | dict) for value in values):  # column by column
            columns = [
                value if isinstance(value, dict) else dict(enumerate(value)) for value in values
            ]
            keys = dict.fromkeys(key for column in columns for key in column)
            yield _grid(
                [list(document), *([column.get(key) for column in columns] for key in keys)],
                choose,
                sheet,
            )
        else:
            yield _records([(1, document)], choose, sheet)


def _records(records: Iterable[tuple[int, Any]], choose: Choose, sheet: str) -> Iterator[Row]:
    """Rows from JSON objects, whose keys may differ from one to the next."""
    choose_once = lru_cache(256)(choose)
    waiting: list[Row] = []  # faults count only once the columns have been found
    keys: Sequence[str] = ()
    found = False
    for line, record in records:
        if isinstance(record, dict) and (columns := choose_once(tuple(record))):
            found, values = True, list(record.values())
            cells = [values[place] for place in columns.places]
            if any(isinstance(cell, list | dict) for cell in cells):
                waiting.append(Row(sheet, line, [], "a value is a list or an object, not a text"))
            else:
                waiting.append(Row(sheet, line, [as_text(cell) for cell in cells]))
        elif not isinstance(record, dict):
            waiting.append(Row(sheet, line, [], "the line is not a valid JSON object"))
        elif record:
            keys = _likeliest([keys, list(record)])
            waiting.append(Row(sheet, line, [], "the record lacks one of the columns"))
        if found:
            yield from waiting
            waiting.clear()
    if not found:
        raise NoHeader(keys)
