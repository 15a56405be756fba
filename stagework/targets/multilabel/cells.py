"""Read several labels from a cell: with separators, as a list, or as a row of zeros and ones."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from stagework.core.errors import StageworkError, Unreadable, Unsuitable
from stagework.sources.tables.numbers import parse_number
from stagework.store.label_kinds import Evidence, Guess, LabelKind
from stagework.store.labels import (
    UNKNOWN,
    UNLABELLED_TABLE,
    canonical_label,
    joined_labels,
    only_item,
    separate_labels,
    within_limit,
)

_SEPARATORS = ("|", ";", ",")  # the earlier, the less likely within a name
_ALSO_IN_NAMES = ("\n", "#", " ")  # which separate only where the parts are labels themselves
_FLAGS = {"0", "1", "true", "false"}
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRINGS = re.compile(rf"[\[({{](?: ?,? ?(?:{_QUOTED}))+,? ?[\])}}]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_SPACED_NUMBERS = re.compile(r"\d+(\.0*)?( \d+(\.0*)?)+|(true|false)( true| false)+", re.I)
_NO_LABELS = {"set()", "nan", "na", "n/a", "#n/a", "null"}  # unless they occur beside other labels
_WHOLE_LIST = re.compile(r"\d+( ?[,;| ] ?\d+)*")
_PLURAL_WORD = re.compile("tags|genres|labels|categories|topics|emotions|keywords")
_SHARE = re.compile(r"0\.\d+")


def _list_items(cell: str, separator: str | None = None) -> list[str] | None:
    """Parse a list as JSON, Python or NumPy writes it. Return None for any other cell."""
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


def _separates(names: Collection[str], separator: str) -> bool:
    """Whether most of the parts recur in other company, which the parts of a name do not."""
    parts = Counter(part for name in names for part in set(_split([name], separator)))
    joined = set(_split((name for name in names if separator in name), separator))
    return sum(parts[part] > 1 for part in joined) > len(joined) / 2


def _joins_labels(names: Collection[str], separator: str) -> bool:
    """Whether most names with the separator hold two that occur alone, unlike `very good`."""
    joined = [parts for name in names if len(parts := set(_split([name], separator))) > 1]
    return sum(len(parts.intersection(names)) > 1 for parts in joined) > max(len(joined) / 2, 1)


class Cells(LabelKind):
    """Infers from the whole column what separates its labels."""

    name = "multilabel"
    plural = "several labels"
    may_be_empty = True
    strata_column = "label"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cells = Counter[tuple[str, str]]()
        self._separators: list[str] = []
        self._marks = 0  # in each cell, if the cells are rows of zeros and ones
        self._no_labels = _NO_LABELS
        self._labelled_tables: set[str] = set()
        self._items = lru_cache(4096)(self._parse)

    @staticmethod
    def guess(cells: Counter[str], column: str) -> Guess | None:
        if all(map(only_item, cells)):
            return None
        lists = [cell for cell in cells if _is_list(cell)]
        if 2 * sum(cells[cell] for cell in lists) > cells.total():
            reason = f"are lists, such as '{max(lists, key=len)[:40]}'"
            return Guess("multilabel", Evidence.SYNTAX, reason, "class")
        return _guess_numbered_lists(cells) or _guess_separated(cells, column)

    @staticmethod
    def guess_from_flags(marks: set[int], columns: int) -> Guess:
        return Guess("multilabel", Evidence.HINT, "are 0/1 columns")

    def survey(self, table: str, cell: str, count: int) -> None:
        self._cells[table, cell] += count

    def settle(self) -> list[str]:
        notes = self._choose_format()
        for (table, cell), count in self._cells.items():
            with suppress(Unreadable):
                if names := self._names(cell):
                    self._labelled_tables.add(table)
                    self.spellings.count(table, dict.fromkeys(names, count))
        return notes

    def _choose_format(self) -> list[str]:
        plain = set()
        rows = Counter[tuple[str, ...]]()
        for _, cell in self._cells:
            with suppress(Unreadable):
                if _list_items(cell) is None:
                    plain.add(cell)
        given = self.settings.label_separator
        self._separators = [given] if given else _find_separators(plain)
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
        self._marks = _width_of_marks(rows)
        key = f"{self.key}.label_separator"
        if self._marks:
            return [f"Each cell marks {self._marks} labels with 0 or 1. They are numbered from 0."]
        if max(map(len, rows), default=0) == 1:
            return [f"No example has several labels. If something separates them, set {key}."]
        marks = " or ".join(map(repr, self._separators))
        return [f"The labels in a cell are separated by {marks} ({key})."] if marks else []

    def read(self, table: str, cell: str) -> str:
        if table not in self._labelled_tables:
            raise Unsuitable(UNLABELLED_TABLE)
        return self.read_flags(table, self._names(cell))

    def read_flags(self, table: str, marked: Sequence[str]) -> str:
        return joined_labels({self.spellings.label(within_limit(name)) for name in marked})

    @staticmethod
    def parts(label: str) -> list[str]:
        return [name for name in separate_labels(label) if not name.endswith(UNKNOWN)]

    @staticmethod
    def merge(labels: Sequence[str]) -> str:
        return joined_labels({name for label in labels for name in separate_labels(label)})

    @staticmethod
    def spelt(label: str, spellings: Mapping[str, str]) -> str:
        parts = (name.partition(UNKNOWN) for name in separate_labels(label))
        return joined_labels(spellings.get(name, name) + doubt for name, doubt, _ in parts)

    def _parse(self, cell: str) -> tuple[str, ...]:
        return tuple(filter(None, map(canonical_label, self._written(cell))))

    def _written(self, cell: str) -> list[str]:
        if (items := _list_items(cell, self.settings.label_separator)) is None:
            items = [cell]
            for separator in self._separators:
                items = _split(items, separator)
        return items

    def _names(self, cell: str) -> list[str]:
        """Return the cell's labels as they are spelt."""
        if self._no_labels.issuperset(items := self._items(cell)):
            return []
        if not self._marks:
            return list(filter(canonical_label, self._written(cell)))
        if len(items) != self._marks or not _FLAGS.issuperset(items):
            raise Unreadable(
                f"the labels are not {self._marks} zeros and ones, as in the other rows"
            )
        return [str(place) for place, item in enumerate(items) if item in ("1", "true")]


def _width_of_marks(rows: Counter[tuple[str, ...]]) -> int:
    """How many zeros and ones most rows have, or 0 if the rows name their labels."""
    marks = [row for row in rows if len(row) > 1 and _FLAGS.issuperset(row)]
    widths = Counter[int]()
    for row in marks:
        widths[len(row)] += rows[row]
    # `[0, 1]` could name two labels, but no list of names has one twice.
    share = 0.5 if any(len(set(row)) < len(row) for row in marks) else 0.9
    return next((width for width in widths if widths[width] > share * rows.total()), 0)


def _find_separators(cells: set[str]) -> list[str]:
    names = {cell.lower() for cell in cells}
    separators: list[str] = []
    for separator in _SEPARATORS:
        if any(separator in name for name in names) and (
            not separators or _separates(names, separator)
        ):
            separators.append(separator)
            names = set(_split(names, separator))
    separators += [
        mark for mark in _ALSO_IN_NAMES if not separators and _joins_labels(names, mark)
    ][:1]
    spaced = [name for name in names if " " in name]
    if not separators and spaced and all(map(_SPACED_NUMBERS.fullmatch, spaced)):
        separators.append(" ")
    return separators


def _is_list(cell: str) -> bool:
    with suppress(Unreadable):
        return _list_items(cell) is not None and not parse_number(cell).values
    return False


def _guess_numbered_lists(cells: Counter[str]) -> Guess | None:
    """Recognise labels such as '1,4,7' and '3,10', which could also have a decimal comma."""
    if not all(map(_WHOLE_LIST.fullmatch, cells)):
        return None
    several = {cell: re.findall(r"\d+", cell) for cell in cells if not cell.isdecimal()}
    if no_numbers := [cell for cell in several if not parse_number(cell).values]:
        return Guess(
            "multilabel", Evidence.SYNTAX, f"come several to a cell, as in '{no_numbers[0][:40]}'"
        )
    parts = {part for items in several.values() for part in items}
    # Decimals have digits that are no label, repeat a digit, or are all halves.
    if (
        2 * len(parts & cells.keys()) > len(parts)
        and all(len(set(items)) == len(items) for items in several.values())
        and len({items[-1] for items in several.values()} - {"0", "5"}) > 1
    ):
        sample = next(iter(several))
        return Guess(
            "multilabel", Evidence.SYNTAX, f"come several to a cell, as in '{sample}'", "number"
        )
    return None


def _guess_separated(cells: Counter[str], column: str) -> Guess | None:
    names = {cell.lower() for cell in cells}
    is_plural = bool(_PLURAL_WORD.search(column))
    for separator in _SEPARATORS:
        sample = next((cell for cell, _ in cells.most_common() if separator in cell), None)
        if sample and ((is_sure := _separates(names, separator)) or is_plural):
            reason = f"come several to a cell, as in '{sample[:40]}'"
            return Guess("multilabel", Evidence.PATTERN, reason, None if is_sure else "class")
    for mark in _ALSO_IN_NAMES:
        if (is_plural or mark != " ") and _joins_labels(names, mark):
            sample = next(cell for cell, _ in cells.most_common() if mark in cell)
            reason = f"come several to a cell, as in {sample[:40]!r}"
            return Guess("multilabel", Evidence.PATTERN, reason, "class")
    joined = sum(any(separator in name for separator in _SEPARATORS) for name in names)
    if 2 * joined > len(names) or (is_plural and _separates(names, " ")):
        return Guess("class", Evidence.HINT, f"have {len(names):,} values", "multilabel")
    return None
