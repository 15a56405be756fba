"""Several labels in one cell: with separators, as a list, or as a row of zeros and ones."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from stagework.core.errors import StageworkError, Unreadable
from stagework.store.labels import canonical_label

SEPARATORS = ("|", ";", ",")  # the earlier, the less likely within a name
_FLAGS = {
    **dict.fromkeys(["1", "true", "yes", "y", "t", "x", "✓", "✔"], True),
    **dict.fromkeys(["0", "false", "no", "n", "f", "-", ""], False),
}
_STRICT_FLAGS = {"0", "1", "true", "false"}
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRINGS = re.compile(rf"[\[({{](?: ?,? ?(?:{_QUOTED}))+,? ?[\])}}]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_SPACED_NUMBERS = re.compile(r"\d+(\.0*)?( \d+(\.0*)?)+|(true|false)( true| false)+", re.I)
_NO_LABELS = {"set()", "nan", "na", "n/a", "#n/a", "null"}  # unless they occur beside other labels
_SHARE = re.compile(r"0\.\d+")


def read_flag(cell: str) -> bool | None:
    """Whether a cell of a 0/1 column says yes, or None if it says something else."""
    return _FLAGS.get(canonical_label(cell))


def list_items(cell: str, separator: str | None = None) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy writes it, or None for any other cell."""
    if not cell.startswith(("[", "(", "{")):
        return None
    with suppress(ValueError, RecursionError):
        items = json.loads(cell)
        if items and not (isinstance(items, list) and {list, dict}.isdisjoint(map(type, items))):
            raise Unreadable("the labels are an object or nested lists, not a plain list")
        return [str(item) for item in items if item is not None]
    cell = _NUMPY_SCALAR.sub(r"\1", cell)
    if _STRINGS.fullmatch(cell):
        # One at a time, since Python would join the strings that NumPy writes without commas.
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    if not _BRACKETED.fullmatch(cell):
        return None
    inner = cell[1:-1].strip()
    separator = separator or (" " if _SPACED_NUMBERS.fullmatch(inner) else None)
    parts = inner.split(separator) if separator else re.split("[,;|]", inner)
    return [re.sub(r"(?<=\d)\.$", "", part.strip(" '\"")) for part in parts if part.strip()]


def _split(names: Iterable[str], separator: str) -> list[str]:
    return [part.strip() for name in names for part in name.split(separator) if part.strip()]


def separates(names: Collection[str], separator: str) -> bool:
    """Whether most of the parts recur in other company, which the parts of a name do not."""
    parts = Counter(part for name in names for part in set(_split([name], separator)))
    joined = set(_split((name for name in names if separator in name), separator))
    return sum(parts[part] > 1 for part in joined) > len(joined) / 2


class ListFormat:
    """Tells from the whole column what separates its labels."""

    def __init__(self, separator: str | None, key: str) -> None:
        """`key` is that of the task's `ingest` section."""
        self._key, self._given, self._cells = key, separator, Counter[tuple[str, str]]()
        self._separators: list[str] = []
        self._marks = 0  # in each cell, if the cells are rows of zeros and ones
        self._no_labels = _NO_LABELS
        self._items = lru_cache(4096)(self._parse)

    def survey(self, table: str, cell: str, count: int = 1) -> None:
        self._cells[table, cell] += count

    def settle(self) -> list[str]:
        """Choose the format once all cells are surveyed, and return what was inferred."""
        plain, rows = set(), Counter[tuple[str, ...]]()
        for _, cell in self._cells:
            with suppress(Unreadable):
                if list_items(cell) is None:
                    plain.add(cell)
        self._separators = [self._given] if self._given else _find_separators(plain)
        for (_, cell), count in self._cells.items():
            with suppress(Unreadable):
                rows[self._items(cell)] += count
        self._no_labels = _NO_LABELS.difference(*(row for row in rows if len(row) > 1))
        rows = Counter({row: rows[row] for row in rows if not self._no_labels.issuperset(row)})
        if 2 * sum(rows[row] for row in rows if any(map(_SHARE.fullmatch, row))) > rows.total():
            raise StageworkError(
                "the labels look like probabilities. Give each example's labels by name, or as "
                "zeros and ones."
            )
        self._marks, key = _width_of_marks(rows), f"{self._key}.label_separator"
        if self._marks:
            return [f"Each cell marks {self._marks} labels with 0 or 1. They are numbered from 0."]
        if max(map(len, rows), default=0) == 1:
            return [f"No example has several labels. If something separates them, set {key}."]
        marks = " or ".join(f"'{separator}'" for separator in self._separators)
        return [f"The labels in a cell are separated by {marks} ({key})."] if marks else []

    def labelled_tables(self) -> set[str]:
        tables = set()
        for table, cell in self._cells:
            with suppress(Unreadable):
                if table not in tables and self.read(table, cell):
                    tables.add(table)
        return tables

    def written_labels(self) -> Iterator[tuple[str, dict[str, int]]]:
        """For each surveyed cell: its table, and its labels as they are spelt with their count."""
        for (table, cell), count in self._cells.items():
            with suppress(Unreadable):
                yield table, dict.fromkeys(self.read(table, cell), count)

    def _parse(self, cell: str) -> tuple[str, ...]:
        return tuple(filter(None, map(canonical_label, self._written(cell))))

    def _written(self, cell: str) -> list[str]:
        if (items := list_items(cell, self._given)) is None:
            items = [cell]
            for separator in self._separators:
                items = _split(items, separator)
        return items

    def read(self, table: str, cell: str) -> list[str]:
        if self._no_labels.issuperset(items := self._items(cell)):
            return []
        if not self._marks:
            return list(filter(canonical_label, self._written(cell)))
        if len(items) != self._marks or not _STRICT_FLAGS.issuperset(items):
            raise Unreadable(
                f"the labels are not {self._marks} zeros and ones, as in the other rows"
            )
        return [str(place) for place, item in enumerate(items) if _FLAGS[item]]


def _width_of_marks(rows: Counter[tuple[str, ...]]) -> int:
    """How many zeros and ones most rows have, or 0 if the rows name their labels."""
    marks = [row for row in rows if len(row) > 1 and _STRICT_FLAGS.issuperset(row)]
    widths = Counter[int]()
    for row in marks:
        widths[len(row)] += rows[row]
    # `[0, 1]` could name two labels, but no list of names has one twice.
    share = 0.5 if any(len(set(row)) < len(row) for row in marks) else 0.9
    return next((width for width in widths if widths[width] > share * rows.total()), 0)


def _find_separators(cells: set[str]) -> list[str]:
    names, found = {cell.lower() for cell in cells}, list[str]()
    for separator in SEPARATORS:
        if any(separator in name for name in names) and (not found or separates(names, separator)):
            found.append(separator)
            names = set(_split(names, separator))
    spaced = [name for name in names if " " in name]
    if not found and spaced and all(map(_SPACED_NUMBERS.fullmatch, spaced)):
        found.append(" ")
    return found
