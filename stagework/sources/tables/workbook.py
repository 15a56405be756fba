"""The sheets of an xlsx workbook, with its cells as a person sees them."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.archives import UnpackLimit
from stagework.sources.tables.rows import (
    SPREADSHEET_ERRORS,
    UNCOMPUTED,
    Choose,
    Row,
    grid_rows,
    of_several,
)

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A formula whose stored value is an empty text has the type "str".
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def workbook_rows(path: Path, file: Any, choose: Choose) -> Iterator[Row]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        with zipfile.ZipFile(file) as zipped:
            UnpackLimit(path.stat().st_size).take_zip(zipped)
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, OSError, ValueError, SyntaxError, TypeError):
            raise Unreadable("it is a zip file but not an xlsx workbook; save it as xlsx") from None
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        try:
            yield from of_several(
                grid_rows(_cells(sheet), choose, sheet.title if len(sheets) > 1 else "")
                for sheet in sheets
            )
        except (SyntaxError, ValueError, IndexError) as error:
            raise Unreadable(f"a sheet is damaged ({error})") from None
        for sheet in book.worksheets:
            if sheet not in sheets:
                yield Row(sheet.title, 0, [], "the sheet is hidden")


def _cells(sheet: Any) -> Iterator[list[Any]]:
    from openpyxl.utils import coordinate_to_tuple, escape, range_boundaries

    # Streaming keeps a large workbook out of memory, but openpyxl then leaves out these two things.
    with sheet._get_source() as source:
        xml = source.read()
    merged, uncomputed = defaultdict(list), defaultdict(list)
    for area in _MERGED.findall(xml):
        column, first, _, last = range_boundaries(area.decode())
        merged[first].append((column - 1, last))
    for place in _UNCOMPUTED.findall(xml):
        line, column = coordinate_to_tuple(place.decode())
        uncomputed[line].append(column - 1)
    del xml

    sheet.reset_dimensions()  # some writers state a wrong size
    spanning: dict[int, tuple[Any, int]] = {}  # by column, a merged cell's value and last line
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = {
            column: escape.unescape(value) if isinstance(value, str) else value
            for column, value in enumerate(values)
            if value not in SPREADSHEET_ERRORS
        } | dict.fromkeys(uncomputed.get(line, ()), UNCOMPUTED)
        spanning |= {column: (cells.get(column), last) for column, last in merged.get(line, ())}
        spanning = {column: span for column, span in spanning.items() if line <= span[1]}
        cells |= {column: value for column, (value, _) in spanning.items()}
        yield [cells.get(column) for column in range(max(cells, default=-1) + 1)]
