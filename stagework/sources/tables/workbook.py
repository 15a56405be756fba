"""Read the sheets of an xlsx workbook, with its cells as a person sees them."""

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


def workbook_rows(path: Path, file: Any, choose: Choose) -> Iterator[Row]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        with zipfile.ZipFile(file) as zipped:
            UnpackLimit(path.stat().st_size).take_zip(zipped)
        try:
            # One load has the formulas and the merged cells, and the other the formulas' values.
            formulas = openpyxl.load_workbook(file, keep_links=False)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, OSError, ValueError, SyntaxError, TypeError, IndexError):
            raise Unreadable(
                "it is a zip file but not an xlsx workbook, or a sheet is damaged; save it as xlsx"
            ) from None
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        try:
            yield from of_several(
                grid_rows(
                    _cells(sheet, formulas[sheet.title]),
                    choose,
                    sheet.title if len(sheets) > 1 else "",
                )
                for sheet in sheets
            )
        except (ValueError, IndexError) as error:
            raise Unreadable(f"a sheet is damaged ({error})") from None
        for sheet in book.worksheets:
            if sheet not in sheets:
                yield Row(sheet.title, 0, [], "the sheet is hidden")


def _cells(sheet: Any, formulas: Any) -> Iterator[list[Any]]:
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.utils.escape import unescape

    def shown(cell: Any) -> Any:
        if isinstance(cell.value, str):
            return None if cell.value in SPREADSHEET_ERRORS else unescape(cell.value)
        # A formula whose stored value is an empty text has the type "str".
        is_blank = cell.value is None and cell is not EMPTY_CELL and cell.data_type != "str"
        if is_blank and formulas.cell(cell.row, cell.column).data_type == "f":
            return UNCOMPUTED
        return cell.value

    merged = defaultdict(list)
    for area in formulas.merged_cells.ranges:
        merged[area.min_row].append((area.min_col - 1, area.max_row))

    sheet.reset_dimensions()  # some writers state a wrong size
    spanning: dict[int, tuple[Any, int]] = {}  # by column, a merged cell's value and last line
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = dict(enumerate(map(shown, row)))
        spanning |= {column: (cells.get(column), last) for column, last in merged.get(line, ())}
        spanning = {column: span for column, span in spanning.items() if line <= span[1]}
        cells |= {column: value for column, (value, _) in spanning.items()}
        yield [cells.get(column) for column in range(max(cells, default=-1) + 1)]
