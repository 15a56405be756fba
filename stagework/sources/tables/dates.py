"""Parse a column of dates and times, in the spellings that people and spreadsheets save."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from stagework.core.errors import Unreadable

_YEAR_FIRST = re.compile(r"(?:1[89]|2[01])\d\d(?:[-/.]\d\d?[-/.]\d\d?(?!\d)|-\d\d$|\d{4}T)")
# With points, a short year needs padded fields. Otherwise 1.2.10 is more likely a version.
_YEAR_LAST = re.compile(r"(?!\d+\.\d\.\d\d(?!\d))(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d.]),?")
_MONTH = (
    r"(?:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"oct(ober)?|nov(ember)?|dec(ember)?)"
)
_NAMED_MONTH = re.compile(rf"(?i)([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th)?[-. ]*)?{_MONTH}[-., ]+\d")
_ZONE_NAME = re.compile(r" [A-Z]{1,2}[SD]T\b")  # such as PDT, which pandas refuses


def looks_like_date(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def parse_dates(cells: Sequence[str]) -> np.ndarray:
    """Return seconds since 1970, or NaN for a cell that is no date.

    The whole column decides whether the day or the month comes first. If it does not, and the two
    readings put the cells in different orders, this raises `Unreadable`.
    """
    matches = [match for cell in cells if (match := _YEAR_LAST.match(cell))]
    may_be_month_first = all(int(match[1]) <= 12 and match[2] != "." for match in matches)
    may_be_day_first = all(int(match[3]) <= 12 for match in matches)
    if not (may_be_month_first or may_be_day_first):
        examples = (max(matches, key=lambda match: int(match[field]))[0] for field in (1, 3))
        raise Unreadable(f"it mixes day first and month first, as in {' and '.join(examples)}")
    seconds = _seconds(cells, day_first=not may_be_month_first)
    if matches and may_be_month_first and may_be_day_first:
        other = _seconds(cells, day_first=True)
        if not np.array_equal(seconds.argsort(kind="stable"), other.argsort(kind="stable")):
            example = next(match[0] for match in matches if int(match[1]) != int(match[3]))
            raise Unreadable(
                f"in its dates, such as {example}, the day or the month could be first"
            )
    return seconds


def _seconds(cells: Sequence[str], day_first: bool) -> np.ndarray:
    import pandas as pd  # slow to import, and most tables have no dates

    def year_first(cell: str) -> str:
        if not (match := _YEAR_LAST.match(cell)):
            return _ZONE_NAME.sub("", cell) if looks_like_date(cell) else ""
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        year = int(match[4]) + (0 if len(match[4]) == 4 else 2000 if match[4] < "69" else 1900)
        return f"{year}-{month:0>2}-{day:0>2}{cell[match.end() :]}"

    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(list(map(year_first, cells)), "coerce", utc=True, format="mixed")
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).total_seconds(), np.float64)
