"""Numbers as people save them: with decimal commas, thousands separators, and signs of units."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.sources.tables.rows import Exact

_UNIT = (
    r"%|(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₩₽₺₪฿₫₴¢]"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč"
)
_MEASURE = r"[kmµμ]g|[kcmµμn]m|ml|ms|min|lbs?|years|days|°[CF]?|(?<= )[gmlsh]"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<before>{_UNIT}) ?(?P<later_sign>[-+]?))?"
    rf"(?P<digits>[0-9.,' ]*[0-9][.,]?)(?P<exponent>[eE][-+]?[0-9]+)? ?"
    rf"(?P<after>{_UNIT}|{_MEASURE})?"
)
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and that of thousands
# Groups of two are India's.
_DIGITS = {
    name: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})([{mark}]\d*)?"
    )
    for name, (mark, group) in _MARKS.items()
}
_WRITTEN_WITH_POINTS = ("$", "US$", "£", "¥", "₹")
_MISSING = re.compile(r"|-+|[?.]|#?n[/.]?a\.?|<na>|[-+]?nan|null|none|missing|unknown|#\S+[!?]")
_PADDED = re.compile(r"\.\d\d0")
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)")
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"})


class Written(NamedTuple):
    values: dict[str, float]  # for each decimal mark with which the cell is a number
    unit: str


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN).strip()


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(text := _plain(cell).lower()) or _INFINITE.fullmatch(text))


@lru_cache(1024)
def parse_number(cell: str) -> Written:
    text = _plain(cell)
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1]}"
    found = _WRITTEN.fullmatch(text)
    if not found or (found["sign"] and found["later_sign"]):
        return Written({}, "")
    sign, values = found["sign"] or found["later_sign"] or "", {}
    for name, (mark, _) in _MARKS.items():
        if _DIGITS[name].fullmatch(found["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(",", ".")
            values[name] = float(sign + digits + (found["exponent"] or ""))
    return Written(values, found["before"] or found["after"] or "")


class NumberFormat:
    """Tells the decimal mark of each table from its cells, since tables may be saved apart."""

    def __init__(self, decimal: str | None, key: str) -> None:
        """`key` is that of the task's `ingest` section."""
        self._decimal, self._key = decimal, key
        # For each table, the first cell of each sort.
        self._samples: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._units: dict[str, str] = {}
        self._fraction = ""  # a cell without a unit that lies between 0 and 1
        self._chosen: dict[str, str] = {}

    def survey(self, table: str, cell: str, count: int = 1) -> None:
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
        """Choose the marks once all cells are surveyed, and return what was inferred."""
        if "%" in self._units and self._fraction:
            self._units[""] = self._fraction
        if len(self._units) > 1:
            raise StageworkError(
                f"the numbers are in different units, such as {listing(self._units.values(), 3)}. "
                "Convert them to one."
            )
        notes = {}
        for table, samples in self._samples.items():
            mark = self._chosen[table] = self._decimal or self._choose(table, samples)
            cell = samples.get(",") or samples.get(".") or samples.get(mark, "")
            value = parse_number(cell).values.get(mark)
            if value is not None and ("," in cell or mark == "comma" or "point" not in samples):
                notes[mark] = (
                    f"In {table}, '{cell}' is read as {value:.15g} ({self._key}.decimal: {mark})."
                )
        return [*notes.values(), *(f"The numbers are in {unit}." for unit in self._units)]

    def _choose(self, table: str, samples: dict[str, str]) -> str:
        shown = [mark for mark in _MARKS if mark in samples]
        doubtful = samples.get(",") or samples.get(".")
        if doubtful is None:
            return shown[0] if shown else "point"  # every cell has one reading
        if len(shown) == 1:
            # A slip or two in a long column must not make all its numbers a thousand times larger.
            counts = self._counts[table]
            is_usual = shown == ["point"] and "," not in samples
            if is_usual or counts[shown[0]] > min(2, (counts[","] + counts["."]) / 10):
                return shown[0]
        elsewhere = [mark for mark in _MARKS if any(mark in own for own in self._samples.values())]
        unit = next(iter(self._units), "")
        if not shown and "," in samples:
            if len(elsewhere) == 1:
                return elsewhere[0]
            if not elsewhere and unit in _WRITTEN_WITH_POINTS:
                return "point"
        elif not shown:
            # Programs write 1.234 for a fraction. But money rarely has three decimals, and what
            # writes 12.500 for a fraction does not write 980 for a whole number.
            is_money = re.fullmatch(_UNIT, unit) and unit not in ("%", *_WRITTEN_WITH_POINTS)
            if not (is_money or {"padded", "whole"} <= samples.keys() or "comma" in elsewhere):
                return "point"
        values = parse_number(doubtful).values
        raise StageworkError(
            f"{table}: the label '{doubtful}' could be {values['point']:.15g} or "
            f"{values['comma']:.15g}, and the other numbers do not tell which. Set "
            f"{self._key}.decimal to point for the first, or to comma for the second."
        )

    def read(self, table: str, cell: str) -> float:
        if is_missing(cell):
            raise Unsuitable("the number is missing or infinite")
        values = parse_number(cell).values
        if not values:
            raise Unreadable(f"the label '{cell[:40]}' is not a number")
        mark = "point" if isinstance(cell, Exact) else self._chosen[table]
        if self._decimal and mark not in values:
            raise Unreadable(f"the label '{cell[:40]}' does not have a decimal {self._decimal}")
        if not math.isfinite(value := values.get(mark, next(iter(values.values())))):
            raise Unsuitable("the number is missing or infinite")
        return value
