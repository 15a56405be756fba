"""A date, as several numbers: its time, year, month, day, weekday, day of the year and hour."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.input import Arrays, Columns
from stagework.inputs.number.input import NumberInput
from stagework.sources.tables.dates import parse_dates
from stagework.sources.tables.numbers import is_missing
from stagework.store.columns import Table

_DAY = 24 * 3600


class DateInput(NumberInput):
    shown = ("spelt",)

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        distinct, places = np.unique(np.array(cells, object), return_inverse=True)
        seconds = parse_dates(distinct.tolist(), spelling.get("day_first"), as_written=True)
        for cell in distinct[np.isnan(seconds)]:
            if not (is_missing(cell) or cell in spelling.get("blanks", ())):
                raise Unreadable(f"'{cell[:40]}' is no date like the others")
        return {"value": seconds[places], "spelt": list(cells)}

    def other_spelling(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> str | None:
        if (day_first := spelling.get("day_first")) is None:
            return None
        distinct = np.unique(np.array(cells, object))
        ours, theirs = (
            ~np.isnan(parse_dates(distinct.tolist(), order)) for order in (day_first, not day_first)
        )
        if (theirs & ~ours).sum() <= max((ours & ~theirs).sum(), 1):
            return None
        return (
            f"has dates such as {distinct[theirs & ~ours][0]}, but in the training data the "
            f"{'day' if day_first else 'month'} comes first. Write them as in 2025-03-14."
        )

    def traits(self, examples: Table) -> Arrays:
        """New dates are nearly always later than those of training, so their range says nothing."""
        return {"blank": np.isnan(examples["value"])}

    def numbers(self, examples: Table) -> np.ndarray:
        seconds = examples["value"]
        days = (np.nan_to_num(seconds) // _DAY).astype("datetime64[D]")
        years, months = days.astype("datetime64[Y]"), days.astype("datetime64[M]")
        parts = [years, months - years, days - months, (days.astype(int) + 3) % 7, days - years]
        numbers = [seconds, *(part.astype(int) for part in parts), seconds % _DAY / 3600]
        return np.where(np.isnan(seconds)[:, None], np.nan, np.stack(numbers, 1))


INPUT = DateInput
