"""Rows of a table, from CSV, TSV, JSON, JSON Lines or xlsx, however the file was saved."""

import warnings
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from stagework.core.errors import Unreadable
from stagework.io.sources.files import DAMAGED_ARCHIVE
from stagework.io.sources.streams import open_bytes, open_text
from stagework.io.tables.cells import split_line, split_rows
from stagework.io.tables.json_rows import is_json, json_rows
from stagework.io.tables.rows import (
    LINES_SEARCHED,
    Choose,
    NoHeader,
    Row,
    as_text,
    body_rows,
    grid_rows,
    likeliest,
    of_several,
)

ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls")
_SEPARATORS = "\t,;|"


def read_rows(path: Path, choose: Choose) -> Iterator[Row]:
    """Yield the rows that are not empty, after the first line that `choose` takes as a header."""
    try:
        with open_bytes(path) as file:
            magic = file.read(4)
        if magic == b"\xd0\xcf\x11\xe0":
            raise Unreadable("it is an old or encrypted Excel file; save it as plain xlsx or CSV")
        if magic == b"PK\x03\x04":
            yield from of_several(_workbook(path, choose))
            return
        with open_text(path) as text:
            lines = ((number, line.rstrip("\n")) for number, line in enumerate(text, 1))
            head = list(
                islice(dropwhile(lambda entry: not entry[1].strip(), lines), LINES_SEARCHED)
            )
            if is_json(head):
                yield from json_rows(head, lines, choose)
            else:
                yield from _delimited(head, lines, choose)
    except DAMAGED_ARCHIVE as error:
        raise Unreadable(f"it is cut off or damaged ({error})") from None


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
                yield from body_rows(split_rows(lines, separator, len(header)), header, columns)
                return
    rows = [split_line(line, separators[0]) for _, line in head if line.strip()]
    width = usual_width(separators[0])
    raise NoHeader(likeliest([as_text(cell) for cell in row] for row in rows if len(row) == width))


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
            yield grid_rows(
                sheet.iter_rows(values_only=True), choose, sheet.title if len(sheets) > 1 else ""
            )
