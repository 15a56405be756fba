"""Parse a column of dates and times, in the spellings that people and spreadsheets save."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from stagework.core.errors import Unreadable

_YEAR_FIRST = re.compile(
    r"(?:1[89]|2[01])\d\d(?:[-/.]\d\d?[-/.]\d\d?(?!\d)|-\d\d$|(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:T|$))"
)
# With points, a short year needs padded fields. Otherwise 1.2.10 is more likely a version.
_YEAR_LAST = re.compile(r"(?!\d+\.\d\.\d\d(?!\d))(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d.]),?")
_MONTH = (
    r"(?:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"oct(ober)?|nov(ember)?|dec(ember)?)"
)
_NAMED_MONTH = re.compile(rf"(?i)([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th)?[-. ]*)?{_MONTH}[-., ]+\d")
_ZONE = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|[-+]\d\d:?\d\d)")
_ZONE_NAME = re.compile(r" [A-Z]{1,2}[SD]T\b")  # such as PDT, which pandas refuses


def looks_like_date(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def day_comes_first(cells: Sequence[str]) -> bool | None:
    """Settle the order by the whole column. It is None if no cell has its year last.

    If both orders are possible, this raises `Unreadable`.
    """
    if not (matches := [match for cell in cells if (match := _YEAR_LAST.match(cell))]):
        return None
    may_be_month_first = all(int(match[1]) <= 12 and match[2] != "." for match in matches)
    may_be_day_first = all(int(match[3]) <= 12 for match in matches)
    if not (may_be_month_first or may_be_day_first):
        examples = (max(matches, key=lambda match: int(match[field]))[0] for field in (1, 3))
        raise Unreadable(f"it mixes day first and month first, as in {' and '.join(examples)}")
    if not (may_be_month_first and may_be_day_first):
        return may_be_day_first
    # A column of the first of each month has only one sensible reading.
    firsts, seconds = ({int(match[field]) for match in matches} for field in (1, 3))
    if 1 in (len(firsts), len(seconds)) and firsts != seconds:
        return len(firsts) == 1
    if example := next((match[0] for match in matches if int(match[1]) != int(match[3])), None):
        raise Unreadable(f"in its dates, such as {example}, the day or the month could be first")
    return None


def parse_dates(
    cells: Sequence[str], day_first: bool | None = None, as_written: bool = False
) -> np.ndarray:
    """Return seconds since 1970, or NaN for a cell that is no date.

    Without `day_first`, the cells settle it. `as_written` ignores time zones, and so keeps the
    local hour and weekday.
    """
    import pandas as pd  # slow to import, and most tables have no dates

    day_first = day_comes_first(cells) if day_first is None else day_first
    cells = [_ZONE.sub("", cell) for cell in cells] if as_written else cells

    def year_first(cell: str) -> str:
        if not (match := _YEAR_LAST.match(cell)):
            return _ZONE_NAME.sub("", cell) if looks_like_date(cell) else ""
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        if int(month) > 12:  # which pandas would read the other way round
            return ""
        year = int(match[4]) + (0 if len(match[4]) == 4 else 2000 if match[4] < "69" else 1900)
        return f"{year}-{month:0>2}-{day:0>2}{cell[match.end() :]}"

    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(list(map(year_first, cells)), "coerce", utc=True, format="mixed")
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds(), np.float64)
