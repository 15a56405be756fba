"""Read one cell of a column of numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.tables.numbers import is_missing, parse_number
from stagework.sources.tables.rows import Exact

_CLOCK = re.compile(r"(?i)(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?")
_AROUND = re.compile(r"(\D{0,4}?) ?(-?\d(?:[\d.,' ]*\d)?) ?(\D{0,15}\d?)")


def is_number(cell: str) -> bool:
    return isinstance(cell, Exact) or bool(parse_number(cell).values or _CLOCK.fullmatch(cell))


def around_number(cell: str) -> tuple[str, str]:
    """Return the text before and after a cell's only number. Both are empty if it has none."""
    match = _AROUND.fullmatch(cell)
    return (match[1], match[3]) if match and is_number(match[2]) else ("", "")


def without_unit(cell: str, unit: Sequence[str]) -> str:
    return cell.removeprefix(unit[0]).removesuffix(unit[1]).strip()


def decimal_mark(cells: Sequence[str], usual: str) -> str:
    """Keep the column's usual mark, unless these cells show only the other."""
    readings = (parse_number(cell).values for cell in set(cells) if not isinstance(cell, Exact))
    shown = {next(iter(values)) for values in readings if len(values) == 1}
    return shown.pop() if len(shown) == 1 else usual


def read_number(cell: str, spelling: Mapping[str, Any]) -> float:
    """Parse a cell as its column is spelt. A time such as 9:30 gives hours."""
    if "unit" in spelling and not isinstance(cell, Exact):
        cell = without_unit(cell, spelling["unit"])
    if is_missing(cell) or cell in spelling.get("blanks", ()):
        return math.nan
    if isinstance(cell, Exact):
        return float(cell)
    if values := parse_number(cell).values:
        return values.get(spelling.get("decimal", "point"), next(iter(values.values())))
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    if not (clock := _CLOCK.fullmatch(cell)):
        raise Unreadable(f"'{cell[:40]}' is no number")
    hours = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
    return hours + int(clock[2]) / 60 + float(clock[3] or 0) / 3600
