"""Infer what a table's column holds from its name and a sample of its cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import ENDINGS
from stagework.sources.tables.column_names import is_id_name, person_rank, words
from stagework.sources.tables.dates import day_comes_first, looks_like_date
from stagework.sources.tables.numbers import is_missing, parse_number
from stagework.sources.tables.rows import Exact

IGNORED = "ignore"
_MOST_STRAY_SHARE, _MOST_STRAYS = 0.05, 20  # of a number's or a date's cells that are words
_FEWEST_IDS, _MOST_ROWS_OF_AN_ID = 20, 20
_CODE = re.compile(r"\b(zip|zipcode|post ?code|postal|plz|code)\b")
_WHOLE = re.compile(r"\d+(\.0)?")
_ROW_NUMBER = re.compile(r"unnamed \d+|index|idx|row( (number|no|num))?|x")


class Kind(NamedTuple):
    name: str  # an input's kind, or `IGNORED`
    reason: str = ""  # why it is ignored


def _share(cells: Counter[str], holds: Callable[[str], object]) -> float:
    return sum(count for cell, count in cells.items() if holds(cell)) / cells.total()


def _is_number(cell: str) -> bool:
    return isinstance(cell, Exact) or bool(parse_number(cell).values)


def _has_words(cell: str) -> bool:
    """Whether it has three words, or is a phrase in a script without spaces."""
    return cell.count(" ") >= 2 or len(cell.encode()) > 2 * len(cell) > 16


def _filled(cells: Sequence[str]) -> Counter[str]:
    return Counter({cell: count for cell, count in Counter(cells).items() if not is_missing(cell)})


def infer_kind(name: str, cells: Sequence[str]) -> Kind:
    """`cells` are in the order of their rows."""
    filled = _filled(cells)
    if len(set(cells)) < 2 or (not filled and len(set(cells) - {""}) < 2):
        return Kind(IGNORED, "constant")
    if not filled:
        return Kind("category")
    is_unique = len(filled) > 0.9 * filled.total() and len(filled) >= _FEWEST_IDS
    if _share(filled, lambda cell: cell.lower().endswith(ENDINGS)) >= 0.8:
        is_remote = _share(filled, lambda cell: "://" in cell) > 0.5
        return Kind(IGNORED, "web addresses") if is_remote else Kind("image")
    if _share(filled, looks_like_date) >= 1 - _MOST_STRAY_SHARE:
        return Kind("date")
    are_numbers = _share(filled, _is_number) >= 1 - _MOST_STRAY_SHARE
    are_whole = are_numbers and all(map(_WHOLE.fullmatch, filter(_is_number, filled)))
    if are_whole and is_unique and _counts_rows(name, cells):
        return Kind(IGNORED, "a row number")
    is_prose = not are_numbers and _share(filled, _has_words) >= 0.3
    is_code = bool(_CODE.search(words(name)))
    if _names_things(name, are_numbers, is_prose) and (are_whole or not are_numbers):
        is_person = person_rank(name) is not None and len(filled) >= _FEWEST_IDS
        rows_each = filled.total() / len(filled)
        is_many = len(filled) >= _FEWEST_IDS and rows_each <= _MOST_ROWS_OF_AN_ID
        if is_unique or is_person or (is_many and not is_code):
            return Kind(IGNORED, "an identifier")
        return Kind("category")
    if are_numbers:
        is_padded = any(re.match(r"0\d+$", cell) for cell in filled)
        return Kind("category" if are_whole and (is_padded or is_code) else "number")
    is_varied = len(filled) > 0.2 * filled.total() or len(filled) > 1000
    if is_prose and is_varied:
        return Kind("text")
    if is_unique:
        has_spaces = _share(filled, lambda cell: " " in cell) >= 0.5
        return Kind("text") if has_spaces else Kind(IGNORED, "an identifier")
    return Kind("category")


def _names_things(name: str, are_numbers: bool, is_prose: bool) -> bool:
    """Whether the name marks ids. `floor number` and `num` are too often quantities to count."""
    is_vague = are_numbers and re.search(
        r"\b(no|nr|num|number)$|[a-z](uid|[aeiou]id|pid)$", words(name)
    )
    return not is_prose and (person_rank(name) is not None or (is_id_name(name) and not is_vague))


def _counts_rows(name: str, cells: Sequence[str]) -> bool:
    steps = np.diff([float(cell) for cell in cells if _WHOLE.fullmatch(cell)])
    # Rows may have been sampled or filtered since they were numbered.
    return (
        bool(_ROW_NUMBER.fullmatch(words(name)) and words(name) != "x")
        or (np.mean(steps > 0) > 0.99 and np.mean(steps == 1) > 0.5).item()
    )


def decimal_evidence(cells: Sequence[str]) -> Counter[str]:
    """Count the distinct cells that are numbers under only one decimal mark."""
    readings = (parse_number(cell).values for cell in set(cells) if not isinstance(cell, Exact))
    return Counter(next(iter(values)) for values in readings if len(values) == 1)


def infer_spelling(kind: str, cells: Sequence[str], table_decimal: str | None) -> dict[str, Any]:
    """Settle how the column's numbers or dates are written. Raise `Unreadable` if that is open."""
    if kind not in ("number", "date"):
        return {}
    filled, holds = _filled(cells), _is_number if kind == "number" else looks_like_date
    strays = sorted(cell for cell in filled if not holds(cell))
    if len(strays) > _MOST_STRAYS or (strays and _share(filled, holds) < 0.5):
        raise Unreadable(f"it holds cells such as '{strays[0][:40]}', which are no {kind}s")
    spelling = {"blanks": strays} if strays else {}
    if kind == "date":
        return spelling | {"day_first": day_comes_first(list(filled))}
    units = {parse_number(cell).unit for cell in filled} - {""}
    if len(units) > 1:
        raise Unreadable(f"it mixes the units {' and '.join(sorted(units)[:2])}")
    return spelling | {"decimal": _decimal(filled, table_decimal)}


def _decimal(filled: Counter[str], table_decimal: str | None) -> str:
    if evidence := decimal_evidence(list(filled)):
        return evidence.most_common(1)[0][0]
    readings = {cell: parse_number(cell) for cell in filled if not isinstance(cell, Exact)}
    open_cells = [cell for cell, read in readings.items() if len(set(read.values.values())) > 1]
    if not open_cells or table_decimal:
        return table_decimal if open_cells and table_decimal else "point"
    plain = [
        read.values["point"] for read in readings.values() if len(set(read.values.values())) == 1
    ]
    # Beside 980, both 1,234 and 1.234 are thousands. Without such cells, only the scale is open.
    if plain and np.median(np.abs(plain)) >= 100:
        return "point" if "," in open_cells[0] else "comma"
    if plain and "," in open_cells[0] and not readings[open_cells[0]].unit:
        raise Unreadable(
            f"the comma in '{open_cells[0]}' could be a decimal mark or separate thousands "
            "(ingest.decimal: comma or point)"
        )
    return "point"
