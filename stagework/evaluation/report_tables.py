"""The report's tables, from the CSV files that the stages and the targets write."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stagework.core.files import read_csv

_NUMBER = re.compile(r"([-+]?[\d,.]+(e[-+]?\d+)?( to .*)?)?")
_LONG_TEXT = 50  # characters
_MOST_ROWS, _MOST_TALLIED = 2000, 25


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # `number`, `name` or `prose`, which decides its width and its sorting
    cells: list[tuple[str, str]]  # each with its interval, if it has one


def columns_of(rows: Iterable[Sequence[object]]) -> list[Column]:
    """From a header and rows. The columns `x_low` and `x_high` become the interval of `x`."""
    header, *body = [list(map(str, row)) for row in rows] or [[]]
    cells = dict(zip(header, map(list, zip(*body, strict=True)), strict=False))
    intervals = {
        name: list(zip(cells[f"{name}_low"], cells[f"{name}_high"], strict=True))
        for name in cells
        if {f"{name}_low", f"{name}_high"} <= cells.keys()
    }
    ends = {f"{name}_{end}" for name in intervals for end in ("low", "high")}
    columns = []
    for name in (name for name in cells if name not in ends):
        spans = intervals.get(name, [("", "")] * len(body))
        written = [f"{low} to {high}" if low else "" for low, high in spans]
        columns.append(
            Column(name, _kind(name, cells[name]), list(zip(cells[name], written, strict=True)))
        )
    return columns


def _kind(name: str, cells: list[str]) -> str:
    if all(map(_NUMBER.fullmatch, cells)):
        return "number"
    is_long = name not in ("id", "label", "predicted") and max(map(len, cells)) > _LONG_TEXT
    return "prose" if is_long or name.startswith("text") else "name"


def csv_columns(path: Path, most: int = _MOST_ROWS) -> list[Column] | None:
    return columns_of(islice(read_csv(path), most + 1)) if path.exists() else None


def tally(path: Path, by: list[str], example: list[str]) -> list[Column] | None:
    """How often each kind of row occurs, with the first of each."""
    if not path.exists():
        return None
    counts: Counter[tuple[str, ...]] = Counter()
    first: dict[tuple[str, ...], str] = {}
    rows = read_csv(path)
    header = next(rows)
    for cells in rows:
        row = dict(zip(header, cells, strict=True))
        kind = tuple(row[name] for name in by)
        counts[kind] += 1
        first.setdefault(kind, ":".join(filter(None, (row[name] for name in example))))
    listed = (
        [f"{count:,}", *kind, first[kind]] for kind, count in counts.most_common(_MOST_TALLIED)
    )
    return columns_of([["count", *by, "first"], *listed])
