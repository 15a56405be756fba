"""Compute 95% confidence intervals by a bootstrap over whole groups of results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from stagework.core.log import SMALLEST_FIGURE, figure, progress
from stagework.evaluation.measures import Measure, measure_all
from stagework.store.columns import Ragged, Table, ranges

ENOUGH_UNITS = 10
_FEWEST_GROUPS = 3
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
    groups: int  # how many independent groups the results have


def choose_units(group: np.ndarray, example: np.ndarray, noun: str = "groups") -> Units:
    """Resample whole groups. With very few, fall back to passages or examples, and say so."""
    groups, examples = len(np.unique(group)), len(np.unique(example))

    def units(unit_of_row: np.ndarray, interval_note: str) -> Units:
        sizes = np.unique(unit_of_row, return_counts=True)[1]
        rows = Ragged.from_lengths(np.argsort(unit_of_row, kind="stable"), sizes)
        return Units(rows, interval_note, groups)

    few = f"The test split has only {groups} group(s), so the intervals resample"
    length = max(len(example) // _PASSAGES, _SHORTEST_PASSAGE)
    _, sizes = np.unique(example, return_counts=True)
    if examples < ENOUGH_UNITS and sizes.max() >= 2 * length:
        counts = np.maximum(sizes // length, 1)
        within_example = ranges(sizes) * counts.repeat(sizes) // sizes.repeat(sizes)
        return units(
            (np.cumsum(counts) - counts).repeat(sizes) + within_example,
            f"{few} {counts.sum()} passages of its {examples} examples. "
            "They cover more material like these, not new groups.",
        )
    if groups < _FEWEST_GROUPS and examples > groups:
        return units(
            example,
            f"{few} its {examples:,} examples. They cover more examples of these groups, "
            "not new groups.",
        )
    return units(
        group,
        f"The intervals resample the {groups:,} test {noun}, "
        f"so they cover new {noun} of this kind.",
    )


class Resampled(Table):
    """A view of some rows of a table. A column is gathered only when a measure reads it."""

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
    """Measure all runs on the same resamples. The result is shaped (measures, resamples, runs)."""
    names, count = list(runs[0][1]), len(units.rows)
    rng = np.random.default_rng(0)
    values = np.empty((resamples, len(runs), len(names)))
    with progress("Resampling", resamples) as advance:
        for done, resample in enumerate(values, 1):
            rows = units.rows.take(rng.integers(0, count, count)).values
            for run_values, (results, measures) in zip(resample, runs, strict=True):
                measured = measure_all(measures, Resampled(results, rows))
                run_values[:] = [measured[name] for name in names]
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
        else _interval(results, draws[name], len(units.rows), measure)
        for name, measure in measures.items()
    }


def _interval(results: Table, draws: np.ndarray, units: int, measure: Measure) -> Interval | None:
    """Scale the bootstrap's standard deviation by Student's t.

    Plain percentiles are too narrow when the units are few.
    """
    value, draws = float(measure.compute(results)), draws[np.isfinite(draws)]
    if units < 2 or len(draws) < 2 or not math.isfinite(value):
        return None
    quantile = scipy.special.stdtrit(units - 1, 0.975)
    deviation = draws.std() * math.sqrt(units / (units - 1))
    if measure.is_share:
        # Wilson's interval with the effective sample size (Korn and Graubard 1998).
        is_spread = deviation > SMALLEST_FIGURE and 0 < value < 1
        trials = value * (1 - value) / deviation**2 if is_spread else units
        trials = min(trials, measure.most_trials(results)) if measure.most_trials else trials
        return wilson_interval(min(max(value, 0), 1), trials, quantile)
    half = float(quantile * deviation)
    lowest, highest = measure.range
    if not measure.maximise and draws.min() >= 0:  # an error or a distance
        lowest = max(lowest, 0.0)
    ends = max(value - half, lowest), min(value + half, highest)
    return ends if half > SMALLEST_FIGURE else None


def written_interval(interval: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(figure(end, sign) for end in interval or ())
