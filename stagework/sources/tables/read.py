"""Read a table's rows from CSV, TSV, JSON, JSON Lines, xlsx or Parquet, told by its content."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.streams import encoding_of, open_bytes, read_lines
from stagework.sources.tables.delimited import delimited_rows
from stagework.sources.tables.json_rows import is_json, json_rows
from stagework.sources.tables.rows import (
    LINES_SEARCHED,
    Choose,
    Columns,
    Layout,
    NoHeader,
    Row,
    typed_row,
)
from stagework.sources.tables.workbook import workbook_rows

_BLOCK_ROWS = 2000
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


def parquet_rows(file: Any, choose: Choose) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(file)
        header = table.schema_arrow.names
        if (columns := choose(header)) is None:
            raise NoHeader(header)
        needed = [*columns.places, *(columns.kept or ())]
        places = {*needed, *(place for place, _, _ in columns.others or ())}
        # Nested columns are of no use to the split, and slow to read.
        unread = {field.name for field in table.schema_arrow if field.type.num_fields}
        unread -= {header[place] for place in needed if place >= 0}
        wanted = list({header[place] for place in places if place >= 0} - unread)
        blocks = table.iter_batches(_BLOCK_ROWS, columns=wanted, use_threads=False)
        for line, record in enumerate((row for block in blocks for row in block.to_pylist()), 1):
            cells = [  # some writers mark their texts as bytes
                value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
                for value in map(record.get, header)
            ]
            yield typed_row("", line, cells, columns)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).splitlines()[0][:150]
        raise Unreadable(f"it is a Parquet file that is cut off or damaged ({cause})") from None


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
                    workbook_rows(path, whole, choose) if is_zip else parquet_rows(whole, choose)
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
