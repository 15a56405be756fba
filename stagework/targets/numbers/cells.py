"""Read a column of labels as one number for each example."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.sources.tables.numbers import DECIMAL_MARKS, UNIT, is_missing, parse_number
from stagework.sources.tables.rows import Exact
from stagework.store.label_kinds import Evidence, Guess, LabelKind

_WRITTEN_WITH_POINTS = ("$", "US$", "£", "¥", "₹")
_PADDED = re.compile(r"\.\d\d0")
_TOTALS = ("total", "totals", "grand total", "sum")
_MOST_STEPS_OF_A_RATING = 11
_MEASURE_WORD = re.compile(
    r"(?<![a-z])(age|year|count|price|cost|amount|score|points|rating|value|size|length|weight"
    r"|height|duration|time|days|number)s?(?![a-z])"
)
_CLASS_WORD = re.compile(r"class|categor|intent|topic|code|type|(?<![a-z])id(?![a-z])")


class Cells(LabelKind):
    """Infers the decimal mark for each table, since tables may be saved by different programs."""

    name = "number"
    calibrates_apart = True
    plural = "numbers"
    has_names = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # For each table, the first cell of each sort.
        self._samples: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._units: dict[str, str] = {}
        self._fraction = ""  # a cell without a unit that lies between 0 and 1
        self._chosen: dict[str, str] = {}  # each table's decimal mark
        self._sums: dict[str, tuple[int, float]] = {}  # each table's rows so far, and their sum

    @staticmethod
    def guess(cells: Counter[str], column: str) -> Guess | None:
        numbers = Counter({cell: cells[cell] for cell in cells if parse_number(cell).values})
        if len(numbers) > 2 and numbers.total() >= 0.9 * cells.total():
            return _measurements_or_codes(numbers, column)
        return None

    def survey(self, table: str, cell: str, count: int) -> None:
        values, unit = parse_number(cell)
        if unit:
            self._units.setdefault(unit, cell)
        elif any(0 < abs(value) < 1 for value in values.values()):
            self._fraction = cell
        if not values or isinstance(cell, Exact):
            return
        if len(values) == 1:
            sorts = list(values)
        elif len(set(values.values())) == 1:
            sorts = ["whole"]
        else:
            sorts = [","] if "," in cell else [".", "padded"] if _PADDED.search(cell) else ["."]
        for sort in sorts:
            self._samples[table].setdefault(sort, cell)
            self._counts[table][sort] += count

    def settle(self) -> list[str]:
        if "%" in self._units and self._fraction:
            self._units[""] = self._fraction
        if len(self._units) > 1:
            raise StageworkError(
                f"the numbers are in different units, such as {listing(self._units.values(), 3)}. "
                "Convert them to one."
            )
        notes = {}
        for table, samples in self._samples.items():
            mark = self._chosen[table] = self.settings.decimal or self._choose(table, samples)
            cell = samples.get(",") or samples.get(".") or samples.get(mark, "")
            value = parse_number(cell).values.get(mark)
            if value is not None and ("," in cell or mark == "comma" or "point" not in samples):
                notes[mark] = (
                    f"In {table}, '{cell}' is read as {value:.15g} ({self.key}.decimal: {mark})."
                )
        return [*notes.values(), *(f"The numbers are in {unit}." for unit in self._units)]

    def _choose(self, table: str, samples: dict[str, str]) -> str:
        shown = [mark for mark in DECIMAL_MARKS if mark in samples]
        doubtful = samples.get(",") or samples.get(".")
        if doubtful is None:
            return shown[0] if shown else "point"  # every cell has one reading
        if len(shown) == 1:
            # A slip or two in a long column must not make all its numbers a thousand times larger.
            counts = self._counts[table]
            is_usual = shown == ["point"] and "," not in samples
            if is_usual or counts[shown[0]] > min(2, (counts[","] + counts["."]) / 10):
                return shown[0]
        elsewhere = [
            mark for mark in DECIMAL_MARKS if any(mark in seen for seen in self._samples.values())
        ]
        unit = next(iter(self._units), "")
        if not shown and "," in samples:
            if len(elsewhere) == 1:
                return elsewhere[0]
            if not elsewhere and unit in _WRITTEN_WITH_POINTS:
                return "point"
        elif not shown:
            # Programs write 1.234 for a fraction. But money rarely has three decimals, and what
            # writes 12.500 for a fraction does not write 980 for a whole number.
            is_money = re.fullmatch(UNIT, unit) and unit not in ("%", *_WRITTEN_WITH_POINTS)
            if not (is_money or {"padded", "whole"} <= samples.keys() or "comma" in elsewhere):
                return "point"
        values = parse_number(doubtful).values
        raise StageworkError(
            f"{table}: the label '{doubtful}' could be {values['point']:.15g} or "
            f"{values['comma']:.15g}, and the other numbers do not tell which. Set "
            f"{self.key}.decimal to point for the first, or to comma for the second."
        )

    def read(self, table: str, cell: str) -> str:
        if is_missing(cell):
            raise Unsuitable("the number is missing or infinite")
        values = parse_number(cell).values
        if not values:
            raise Unreadable(f"the label '{cell[:40]}' is not a number")
        mark = "point" if isinstance(cell, Exact) else self._chosen[table]
        if self.settings.decimal and mark not in values:
            raise Unreadable(
                f"the label '{cell[:40]}' does not have a decimal {self.settings.decimal}"
            )
        if not math.isfinite(value := values.get(mark, next(iter(values.values())))):
            raise Unsuitable("the number is missing or infinite")
        return repr(value).removesuffix(".0")

    def read_flags(self, table: str, marked: Sequence[str]) -> str:
        raise StageworkError(
            f"{table}: 0/1 columns give no number. Name the column of numbers in {self.key}.label."
        )

    def is_total(self, table: str, cells: Iterable[str], label: str) -> bool:
        count, total = self._sums.get(table, (0, 0.0))
        value = float(label)
        is_sum = count > 1 and math.isclose(value, total, rel_tol=1e-4)
        if is_sum and any(cell.casefold().rstrip(":") in _TOTALS for cell in cells):
            return True
        self._sums[table] = count + 1, total + value
        return False

    @staticmethod
    def parts(label: str) -> list[str]:
        return []


def _measurements_or_codes(cells: Counter[str], column: str) -> Guess:
    """Tell numbers that measure something from numbers that stand for classes."""
    written = {cell: parse_number(cell) for cell in cells}
    if _CLASS_WORD.search(column) and not _MEASURE_WORD.search(column):
        return Guess(
            "class",
            Evidence.VALUES,
            f"are {len(cells):,} numbers under a name for classes",
            "number",
        )
    for cell, (values, unit) in written.items():
        if unit or not all(value.is_integer() for value in values.values()):
            return Guess("number", Evidence.VALUES, f"are measurements, such as '{cell}'")
    if padded := [cell for cell in cells if re.fullmatch(r"0\d+", cell)]:
        return Guess("class", Evidence.VALUES, f"are codes, such as '{padded[0]}'")
    whole = {int(next(iter(values.values()))) for values, _ in written.values()}
    low, high = min(whole), max(whole)
    reason = f"are {len(whole):,} whole numbers from {low:,} to {high:,}"
    are_numbered = low in (0, 1) and len(whole) > 0.9 * (high - low)
    is_few = len(whole) <= _MOST_STEPS_OF_A_RATING
    if cells.total() < (2 if are_numbered else 3) * len(whole) and not (is_few and are_numbered):
        return Guess("number", Evidence.VALUES, f"{reason}, which hardly repeat")
    if is_few or (are_numbered and not _MEASURE_WORD.search(column)):
        return Guess("class", Evidence.VALUES, reason, "number")
    return Guess("number", Evidence.VALUES, reason, "class")
