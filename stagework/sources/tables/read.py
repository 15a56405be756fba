"""Read a table's rows from CSV, TSV, JSON, JSON Lines, xlsx or Parquet, told by its content."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

from stagework.core.errors import Unreadable
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.streams import encoding_of, open_bytes, read_lines
from stagework.sources.tables.delimited import delimited_rows
from stagework.sources.tables.json_rows import is_json, json_rows
from stagework.sources.tables.parquet import parquet_rows
from stagework.sources.tables.rows import (
    LINES_SEARCHED,
    Choose,
    Columns,
    Layout,
    Row,
)
from stagework.sources.tables.workbook import workbook_rows

SPLIT_ENDINGS = (".train", ".valid", ".val", ".dev", ".test")
ENDINGS = (
    *(".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson"),
    *(".xlsx", ".xlsm", ".xls", ".parquet", ".pq", *SPLIT_ENDINGS),
)
OTHER_ENDINGS = (".ods", ".numbers", ".xlsb", ".arrow", ".feather", ".pkl", ".sav", ".dta", ".rds")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file",
    b"7z\xbc\xaf": "a 7z archive, which is not supported",
    b"Rar!\x1a": "a RAR archive, which is not supported",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"SQLite format": "an SQLite database",
    b"%PDF": "a PDF document",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"<!doctype html": "a web page",
    b"<!DOCTYPE html": "a web page",
    b"<html": "a web page",
}


def first_rows(path: Path, count: int, sheet: str = "") -> list[list[str]]:
    """Return all cells of the first rows below the header, or nothing if there is one column."""

    def every_column(header: Sequence[str]) -> Columns | None:
        return Columns(list(range(len(header)))) if sum(map(bool, header)) > 1 else None

    with suppress(Unreadable):
        rows = (row for row in read_rows(path, every_column) if sheet in ("", row.sheet))
        return [row.cells for row in islice(rows, count) if row.line and not row.fault]
    return []


def read_rows(path: Path, choose: Choose, layout: Layout | None = None) -> Iterator[Row]:
    """Yield the rows that are not empty, after the first line that `choose` takes as a header.

    What `layout` leaves empty is inferred, and filled in by the time of the first row.
    """
    layout = layout or Layout()
    try:
        with open_bytes(path) as file:
            start = file.peek(16)[:16]
            for magic, kind in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise Unreadable(f"it is {kind}; save the table as CSV, plain xlsx or Parquet")
            if start.startswith((b"PK\x03\x04", b"PAR1")):
                whole = file if file.seekable() else io.BytesIO(file.read())
                layout.encoding = layout.separator = None
                is_zip = start.startswith(b"PK")
                yield from (
                    workbook_rows(path, whole, choose)
                    if is_zip
                    else parquet_rows(whole, path.name, choose)
                )
                return
        layout.encoding = layout.encoding or encoding_of(path)
        lines = enumerate(read_lines(path, layout.encoding, "surrogateescape"), 1)
        head = list(islice(dropwhile(lambda entry: not entry[1].strip(), lines), LINES_SEARCHED))
        if is_json(head) or (head and ".jsonl" in path.suffixes):
            layout.separator = None
            yield from json_rows(head, lines, choose)
        else:
            yield from delimited_rows(head, lines, choose, layout)
    except DAMAGED_ARCHIVE as error:
        raise Unreadable(f"it is cut off or damaged ({error})") from None
