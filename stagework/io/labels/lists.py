"""Several labels in one cell: with separators, as a list, or as a row of zeros and ones."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from stagework.core.errors import Unreadable
from stagework.store.labels import canonical_label

SEPARATORS = ("|", ";", ",")  # the earlier, the less likely within a name
_FLAGS = {
    **dict.fromkeys(["1", "true", "yes", "y", "t", "x", "✓", "✔"], True),
    **dict.fromkeys(["0", "false", "no", "n", "f", ""], False),
}
_STRICT_FLAGS = {"0", "1", "true", "false"}
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRINGS = re.compile(rf"[\[({{](?: ?,? ?(?:{_QUOTED}))+,? ?[\])}}]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_SPACED_NUMBERS = re.compile(r"\d+(\.0*)?( \d+(\.0*)?)+|(true|false)( true| false)+", re.I)
_NO_LABELS = ("set()", "nan")  # as Python and pandas write them


def read_flag(cell: str) -> bool | None:
    """Whether a cell of a 0/1 column says yes, or None if it says something else."""
    return _FLAGS.get(canonical_label(cell))


def list_items(cell: str) -> list[str] | None:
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
    parts = inner.split() if _SPACED_NUMBERS.fullmatch(inner) else re.split("[,;|]", inner)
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
        self._key, self._cells = key, set[str]()
        self._separators = [separator] if separator else []
        self._is_multi_hot = False
        self._items = lru_cache(4096)(self._parse)

    def survey(self, table: str, cell: str) -> None:
        self._cells.add(cell)

    def settle(self) -> list[str]:
        """Choose the format once all cells are surveyed, and return what was inferred."""
        plain, rows = set(), list[list[str]]()
        for cell in self._cells:
            with suppress(Unreadable):
                if list_items(cell) is None:
                    plain.add(cell)
        self._separators = self._separators or _find_separators(plain)
        for cell in self._cells:
            with suppress(Unreadable):
                rows += filter(None, [self._items(cell)])
        longest, key = max(map(len, rows), default=0), f"{self._key}.label_separator"
        self._is_multi_hot = longest > 1 and all(
            len(row) == longest and _STRICT_FLAGS.issuperset(row) for row in rows
        )
        if self._is_multi_hot:
            return [f"Each cell marks {longest} labels with 0 or 1. They are numbered from 0."]
        if longest == 1:
            return [f"No example has several labels. If something separates them, set {key}."]
        marks = " or ".join(f"'{separator}'" for separator in self._separators)
        return [f"The labels in a cell are separated by {marks} ({key})."] if marks else []

    def _parse(self, cell: str) -> list[str]:
        if (items := list_items(cell)) is None:
            items = [] if cell.lower() in _NO_LABELS else [cell]
            for separator in self._separators:
                items = _split(items, separator)
        return list(filter(None, map(canonical_label, items)))

    def read(self, table: str, cell: str) -> list[str]:
        items = self._items(cell)
        if self._is_multi_hot:
            return [str(place) for place, item in enumerate(items) if _FLAGS[item]]
        return items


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
