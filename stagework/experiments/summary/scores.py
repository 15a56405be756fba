"""Average a measure over each row's runs, and test every row against the best one."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stagework.evaluation.differences import LEVEL, difference, holm, p_value_over_folds
from stagework.evaluation.intervals import bootstrap
from stagework.experiments.summary.rows import Fold, Row
from stagework.experiments.summary.runs import Run
from stagework.store.columns import Table

_RESAMPLES = 1000


def spread(
    row: Row, folds: Sequence[Fold], value_of: Callable[[Run], float | None]
) -> dict[str, float | None]:
    """Return the mean, in which the folds count alike, and the runs' standard deviation."""
    by_fold: list[list[Any]] = [list(map(value_of, row.on([fold]))) for fold in folds]
    values = [value for of_fold in by_fold for value in of_fold]
    if not all(by_fold) or not all(value is not None and math.isfinite(value) for value in values):
        return {"mean": None, "deviation": None}
    return {
        "mean": statistics.fmean(map(statistics.fmean, by_fold)),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
    }


def _results(row: Row, run: Run) -> Table | None:
    return run.baselines.get(row.baseline) if row.baseline else run.tested.record.results


def tested_value(row: Row, name: str, run: Run) -> float | None:
    if (results := _results(row, run)) is None:
        return run.baseline_values.get(str(row.baseline), {}).get(name)
    measure = run.tested.measures.get(name)
    return float(measure.compute(results)) if measure else None


def against_best(
    rows: Sequence[Row], means: Sequence[float | None], folds: Sequence[Fold], name: str
) -> list[dict[str, Any]]:
    """Say for each row whether it is bold, and its adjusted p-value against the best row."""
    scored = {number: mean for number, mean in enumerate(means) if mean is not None}
    marks: list[dict[str, Any]] = [{"bold": False, "p_value": None} for _ in rows]
    measure = rows[min(scored)].runs[0].tested.measures[name] if scored else None
    if len(scored) < 2 or not (folds and measure and measure.has_direction):
        return marks
    sign = 1 if measure.maximise else -1
    best = max(scored, key=lambda number: (sign * scored[number], len(rows[number].on(folds))))
    marks[best]["bold"] = True
    tested = {
        number: rows[number]
        for number in scored
        if all(_results(rows[number], run) is not None for run in rows[number].on(folds))
    }
    for number, p_value in holm(_p_values(tested, best, folds, name)).items():
        marks[number] = {"bold": p_value >= LEVEL, "p_value": p_value}
    return marks


def _p_values(
    rows: dict[int, Row], best: int, folds: Sequence[Fold], name: str
) -> dict[int, float]:
    gaps: dict[int, list[Any]] = {number: [] for number in rows if best in rows and number != best}
    for fold in folds if gaps else ():
        runs = [(number, run) for number, row in rows.items() for run in row.on([fold])]
        measured: list[Any] = [
            (_results(rows[number], run), {name: run.tested.measures[name]}) for number, run in runs
        ]
        units, owners = runs[0][1].tested.record.units(), np.array([number for number, _ in runs])
        (draws,) = bootstrap(measured, units, _RESAMPLES)
        values = np.array([measures[name].compute(results) for results, measures in measured])
        first = np.flatnonzero(owners == best)
        for number, of_row in gaps.items():
            pair = [*first, *np.flatnonzero(owners == number)]
            of_row.append(difference(values[pair], draws[:, pair], len(first), len(units.rows)))
    return {
        number: 1.0
        if lacks_seeds(rows[best], rows[number], folds)
        else p_value_over_folds(of_row, not _has_baseline(rows[best], rows[number]))
        for number, of_row in gaps.items()
    }


def _has_baseline(*rows: Row) -> bool:
    """As in `compare`, a baseline is a floor that every run must clear."""
    return any(row.baseline or row.runs[0].tested.is_baseline for row in rows)


def lacks_seeds(first: Row, second: Row, folds: Sequence[Fold]) -> bool:
    """Whether the seed alone could explain any gap."""
    runs = [run.tested for row in (first, second) for run in row.on(folds)]
    is_random = any(run.is_random for run in runs)
    return len(runs) == 2 and is_random and not _has_baseline(first, second)
