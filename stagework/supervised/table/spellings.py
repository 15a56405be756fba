"""Settle how a column's numbers or dates are written, from a sample of its cells."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.number.cells import is_number, without_unit
from stagework.sources.tables.dates import day_comes_first, looks_like_date
from stagework.sources.tables.numbers import parse_number
from stagework.sources.tables.rows import Exact
from stagework.supervised.table.kinds import MOST_STRAYS, filled_cells, other_unit, share

SPELLING_KEYS = ("decimal", "day_first", "blanks", "unit")


def decimal_evidence(cells: Sequence[str]) -> Counter[str]:
    """Count the distinct cells that are numbers under only one decimal mark."""
    readings = (parse_number(cell).values for cell in set(cells) if not isinstance(cell, Exact))
    return Counter(next(iter(values)) for values in readings if len(values) == 1)


def infer_spelling(kind: str, cells: Sequence[str], table_decimal: str | None) -> dict[str, Any]:
    """Return what `Input.read` needs to know. Raise `Unreadable` if the cells leave that open."""
    if kind not in ("number", "date") or not (filled := filled_cells(cells)):
        return {}
    spelling: dict[str, Any] = {}
    if kind == "number" and share(filled, is_number) < 0.5 and (unit := other_unit(filled)):
        spelling["unit"] = list(unit)
        filled = filled_cells([without_unit(cell, unit) for cell in cells])
    holds = is_number if kind == "number" else looks_like_date
    strays = sorted(cell for cell in filled if not holds(cell))
    if len(strays) > MOST_STRAYS or share(filled, holds) < 0.5:
        raise Unreadable(f"it holds cells such as '{strays[0][:40]}', which are no {kind}s")
    spelling |= {"blanks": strays} if strays else {}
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
