"""95% intervals, by resampling whole groups of the results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from stagework.core.log import SMALLEST_FIGURE
from stagework.evaluation.measures import Measure, measure_all
from stagework.store.columns import Ragged, Table, ranges

_ENOUGH_UNITS = 10
_PASSAGES = 30
_SHORTEST_PASSAGE = 20  # rows


@dataclass(frozen=True)
class Units:
    """The units that the bootstrap resamples. `rows[i]` holds the result rows of unit i."""

    rows: Ragged
    covers: str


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


def _units(unit_of_row: np.ndarray, covers: str) -> Units:
    sizes = np.unique(unit_of_row, return_counts=True)[1]
    return Units(Ragged.from_lengths(np.argsort(unit_of_row, kind="stable"), sizes), covers)


def half_widths(
    runs: Sequence[tuple[Table, Mapping[str, Measure]]], units: Units, resamples: int = 1000
) -> dict[str, float]:
    """Give the intervals' half-widths for one run, or for the paired difference of two.

    The spread is the bootstrap's, scaled by Student's t. Plain percentiles are too narrow when
    the units are few.
    """
    names, count = list(runs[0][1]), len(units.rows)
    if count < 2:
        return dict.fromkeys(names, math.inf)
    rng = np.random.default_rng(0)
    values = np.empty((resamples, len(runs), len(names)))
    for resample in values:
        rows = units.rows.take(rng.integers(0, count, count)).values
        for found, (results, measures) in zip(resample, runs, strict=True):
            measured = measure_all(measures, results.take(rows))
            found[:] = [measured[name] for name in names]
    statistics = values[:, 0] if len(runs) == 1 else values[:, 1] - values[:, 0]
    scale = stdtrit(count - 1, 0.975) * math.sqrt(count / (count - 1))
    defined = (column[np.isfinite(column)] for column in statistics.T)
    return {
        name: float(scale * column.std()) if len(column) > 1 else math.inf
        for name, column in zip(names, defined, strict=True)
    }


def verdict(difference: float, half_width: float, maximise: bool) -> str:
    if not abs(difference) > half_width + SMALLEST_FIGURE:
        return "cannot tell"
    return "better" if (difference > 0) == maximise else "worse"
