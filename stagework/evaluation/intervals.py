"""95% intervals, by resampling whole groups of the results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from stagework.core.log import SMALLEST_FIGURE, figure, progress
from stagework.evaluation.measures import Measure, measure_all
from stagework.store.columns import Ragged, Table, ranges

_ENOUGH_UNITS = 10
_PASSAGES = 30
_SHORTEST_PASSAGE = 20  # rows
Interval = tuple[float, float]
Run = tuple[Table, Mapping[str, Measure]]  # results, and the measures to compute from them


def wilson_interval(share: float, trials: float, quantile: float = 1.959964) -> tuple[float, float]:
    prior = quantile**2 / trials
    centre = (share + prior / 2) / (1 + prior)
    half = math.sqrt(prior * (share * (1 - share) + prior / 4)) / (1 + prior)
    return max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0)


@dataclass(frozen=True)
class Units:
    """The units that the bootstrap resamples. `rows[i]` holds the result rows of unit i."""

    rows: Ragged
    interval_note: str


def choose_units(group: np.ndarray, example: np.ndarray) -> Units:
    """Resample by group if there are enough groups, else by example, else by passage."""
    groups, examples = len(np.unique(group)), len(np.unique(example))
    if groups >= _ENOUGH_UNITS:
        return _units(
            group,
            f"The intervals resample the {groups:,} test groups, "
            "so they cover new groups of this kind.",
        )
    few = f"The test split has only {groups} group(s), so the intervals resample"
    length = max(len(example) // _PASSAGES, _SHORTEST_PASSAGE)
    _, sizes = np.unique(example, return_counts=True)
    if examples < _ENOUGH_UNITS and sizes.max() >= 2 * length:
        counts = np.maximum(sizes // length, 1)
        passage = np.repeat(np.cumsum(counts) - counts, sizes) + ranges(sizes) * np.repeat(
            counts, sizes
        ) // np.repeat(sizes, sizes)
        return _units(
            passage,
            f"{few} {counts.sum()} passages of its {examples} examples. "
            "They cover more material like these, not new groups.",
        )
    if examples > groups:
        return _units(
            example,
            f"{few} its {examples:,} examples. They cover more examples of these groups, "
            "not new groups.",
        )
    return _units(group, f"{few} those, and are wide.")


def _units(unit_of_row: np.ndarray, interval_note: str) -> Units:
    sizes = np.unique(unit_of_row, return_counts=True)[1]
    return Units(Ragged.from_lengths(np.argsort(unit_of_row, kind="stable"), sizes), interval_note)


class Resampled(Table):
    """Rows of a table. Only the columns that a measure asks for are gathered."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        self.origin, self.rows, self.meta = table, rows, table.meta
        self._gathered: dict[str, Any] = {}

    @cached_property
    def columns(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: self[name] for name in self.origin.columns}

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.origin

    def __getitem__(self, name: str) -> Any:
        if name not in self._gathered:
            column, rows = self.origin[name], self.rows
            self._gathered[name] = column.take(rows) if isinstance(column, Ragged) else column[rows]
        return self._gathered[name]


def bootstrap(runs: Sequence[Run], units: Units, resamples: int) -> np.ndarray:
    """Shaped (the first run's measures, resamples, runs). All runs get the same draws."""
    names, count, rng = list(runs[0][1]), len(units.rows), np.random.default_rng(0)
    values = np.empty((resamples, len(runs), len(names)))
    with progress("Resampling", resamples) as advance:
        for done, resample in enumerate(values, 1):
            rows = units.rows.take(rng.integers(0, count, count)).values
            for found, (results, measures) in zip(resample, runs, strict=True):
                measured = measure_all(measures, Resampled(results, rows))
                found[:] = [measured[name] for name in names]
            advance(done, "")
    return values.transpose(2, 0, 1)


def intervals(
    results: Table, measures: Mapping[str, Measure], units: Units, resamples: int = 400
) -> dict[str, Interval | None]:
    """Each measure's interval, or None where the results cannot give one."""
    drawn = {name: measure for name, measure in measures.items() if measure.interval is None}
    draws = dict(zip(drawn, bootstrap([(results, drawn)], units, resamples), strict=True))
    return {
        name: measure.interval(results)
        if measure.interval
        else _interval(float(measure.compute(results)), draws[name], len(units.rows), measure)
        for name, measure in measures.items()
    }


def _interval(value: float, draws: np.ndarray, units: int, measure: Measure) -> Interval | None:
    """The spread is the bootstrap's, scaled by Student's t.

    Plain percentiles are too narrow when the units are few.
    """
    draws = draws[np.isfinite(draws)]
    if units < 2 or len(draws) < 2 or not math.isfinite(value):
        return None
    quantile, deviation = stdtrit(units - 1, 0.975), draws.std() * math.sqrt(units / (units - 1))
    if measure.is_share:
        # As many independent trials would spread as much (Korn and Graubard 1998).
        is_spread = deviation > SMALLEST_FIGURE and 0 < value < 1
        trials = value * (1 - value) / deviation**2 if is_spread else units
        return wilson_interval(min(max(value, 0), 1), trials, quantile)
    half = float(quantile * deviation)
    low = max(value - half, 0.0) if not measure.maximise and draws.min() >= 0 else value - half
    return (low, value + half) if half > SMALLEST_FIGURE else None


def written_interval(interval: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(figure(end, sign) for end in interval or ())
