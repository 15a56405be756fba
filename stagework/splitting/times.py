"""Find the time of each example's event, and cut the examples by it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.errors import StageworkError, Unreadable
from stagework.sources.tables.column_names import is_attribute_date, is_time_name, words
from stagework.sources.tables.dates import looks_like_date, parse_dates
from stagework.sources.tables.numbers import is_missing
from stagework.splitting.columns import Column, Steering, distinct_pairs, numbered
from stagework.splitting.people import Ids
from stagework.store.splits import DROPPED, TEST, TRAIN, VALID

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_USUAL_NAME = re.compile(r"(event )?(date ?time|time ?stamp|date|time|ts)|created( at| on)?")
# Numbers that are times: a spreadsheet's days, 20250131, and Unix time in seconds or finer units.
_TIME_RANGES = [
    (3e4, 6e4),
    (19e6, 21e6),
    *((3e8 * unit, 3e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),
]
_FEWEST_TIMES = 5
_LEAST_FILLED, _MOST_AT_ONE_TIME = 0.5, 0.35  # shares of the examples
_MOST_CLASSES_AWAITED = 10


@dataclass(frozen=True)
class Times:
    column: Column
    values: np.ndarray  # NaN where an example has none

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def spelt(self, row: int) -> str:
        return self.column.values[self.column.places[row]]


def find_times(steering: Steering, people: Sequence[Ids]) -> Times | None:
    if steering.time == "none":
        return None
    if steering.time:
        times = _read(steering, steering.time)
        column = times.column
        unread = (times.spelt(row) for row in np.flatnonzero(~times.known).tolist())
        if odd := next((cell for cell in unread if not is_missing(cell)), None):
            raise StageworkError(
                f"{steering.key}.time: '{odd[:40]}' in the column '{column.name}' is no date or "
                "number. Write dates as in 2025-01-31."
            )
        return times
    names = [name for name in steering.samples if not is_attribute_date(name)]
    names.sort(key=lambda name: (not _USUAL_NAME.fullmatch(words(name)), not is_time_name(name)))
    candidates = (_read(steering, name) for name in names if _may_be_times(steering, name))
    return next((times for times in candidates if _is_of_events(times, people)), None)


def _may_be_times(steering: Steering, name: str) -> bool:
    cells = [cell for cell in steering.samples[name] if not is_missing(cell)]
    if len(set(cells)) < _FEWEST_TIMES:
        return False
    if sum(map(looks_like_date, cells)) >= 0.9 * len(cells):
        return True
    if not (is_time_name(name) and all(map(_NUMBER.fullmatch, cells))):
        return False
    numbers = np.array(cells, float)  # in the order of their rows
    is_in_order = _USUAL_NAME.fullmatch(words(name)) and (np.diff(numbers) >= 0).all()
    ranges = _TIME_RANGES[0 if "date" in words(name) else 1 :]
    return bool(is_in_order) or any(
        low < numbers.min() < numbers.max() < high for low, high in ranges
    )


def _read(steering: Steering, name: str) -> Times:
    column = steering.column(name)
    cells = ["" if is_missing(cell) else cell for cell in column.values]
    try:
        if all(_NUMBER.fullmatch(cell) for cell in cells if cell):
            values = np.array([cell or "nan" for cell in cells], float)
        else:
            values = parse_dates(cells)
    except Unreadable as error:
        raise StageworkError(
            f"the column '{name}' would order the split, but {error}. Write them as in "
            f"2025-01-31, or set {steering.key}.time to none."
        ) from None
    return Times(column, values[column.places])


def _is_of_events(times: Times, people: Sequence[Ids]) -> bool:
    """Rule out the date of an export, and a date that belongs to the person."""
    known = times.known
    if known.mean() < _LEAST_FILLED:
        return False
    moments = numbered(times.values[known])
    if np.bincount(moments).max() > _MOST_AT_ONE_TIME * len(moments):
        return False
    return is_time_name(times.column.name) or not any(
        distinct_pairs(ids.numbers[known] + 1, moments) <= len(ids.plain) + 1 for ids in people
    )


def cut_by_time(
    times: np.ndarray,
    classes: np.ndarray | None,
    settings: SplitSettings,
    missing: Collection[int],
    fold: int | None,
) -> np.ndarray:
    """Test on the latest examples, and validate on those before. Equal times stay together.

    Folds divide the later half, and each trains only on what came before it.
    """
    order = np.argsort(times, kind="stable")
    count, splits = len(order), np.full(len(order), TRAIN, np.int8)
    starts = np.append(np.flatnonzero(np.diff(times[order])) + 1, count)  # where a cut may be
    sizes = {TEST: count * settings.test, VALID: count * settings.valid}
    end = count
    if fold is not None:
        sizes[TEST] = count / 2 / settings.folds
        end = starts[np.abs(starts - (count / 2 + (fold + 1) * sizes[TEST])).argmin()]
        splits[order[end:]] = DROPPED
    for split in (split for split in (TEST, VALID) if split in missing):
        if not len(cuts := starts[starts < end]):
            break
        cut = cuts[np.abs(cuts - (end - sizes[split])).argmin()]
        if classes is not None and classes.max() < _MOST_CLASSES_AWAITED and fold is None:
            # Reach back up to twice as far, for a class that the period would lack.
            earlier = classes[order[:end]]
            for last in end - 1 - np.unique(earlier[::-1], return_index=True)[1]:
                reach = cuts[cuts <= last].max(initial=0)
                cut = min(cut, reach) if reach and end - reach <= 2 * sizes[split] else cut
        splits[order[cut:end]] = split
        end = cut
    return splits
