"""A measure is a function of the table that holds one result for each example."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from stagework.core.log import SMALLEST_FIGURE, printable
from stagework.store.columns import Table

MOST_CLASSES_LISTED = 10  # with more, their own measures are minor


@dataclass(frozen=True)
class Measure:
    """A number computed from the results.

    `needs` names a pass of `Learner.score_whole`. During training, that pass is run only if the
    measure is in `train.monitor` or `train.keep_best`.
    """

    compute: Callable[[Table], float]
    maximise: bool = True
    needs: str | None = None
    has_direction: bool = True  # False where neither more nor less is simply better
    is_share: bool = False  # whether it runs from 0 to 1, as its interval then must
    limits: tuple[float, float] | None = None  # its range, if it is no share
    is_of_class: bool = False  # whether it is a per-class measure
    is_minor: bool = False  # whether only `measures.csv` and the report have it
    columns: tuple[str, ...] = ()  # result columns that it needs and older results may lack
    # A formula for the 95% interval, used instead of the bootstrap. It returns None if undefined.
    interval: Callable[[Table], tuple[float, float] | None] | None = None
    # For a share that rests on part of the examples, such as a rare class's: how many those are.
    most_trials: Callable[[Table], float] | None = None

    @property
    def range(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.is_share else self.limits or (-math.inf, math.inf)


def mean(column: str, maximise: bool = True, needs: str | None = None) -> Measure:
    return Measure(lambda results: float(results[column].mean(dtype=np.float64)), maximise, needs)


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean precision at each true example's score, or NaN if there is none."""
    everyone, positives = np.sort(scores), np.sort(scores[truth])
    reached = len(everyone) - np.searchsorted(everyone, positives)
    found = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(found / reached)) if len(positives) else math.nan


def main_measures(
    measures: Mapping[str, Measure], also: Collection[str] = ()
) -> dict[str, Measure]:
    return {
        name: measure for name, measure in measures.items() if not measure.is_minor or name in also
    }


def measure_all(measures: Mapping[str, Measure], results: Table) -> dict[str, float]:
    return {name: float(measure.compute(results)) for name, measure in measures.items()}


def as_metrics(values: Mapping[str, float]) -> dict[str, float]:
    """Round the values for a metrics file, and leave out undefined ones: JSON has no NaN."""
    # A name may hold a label, and DVC prints it as it is.
    return {
        printable(name): _rounded(value) for name, value in values.items() if math.isfinite(value)
    }


def _rounded(value: float) -> float:
    """Round to six decimals, or to four significant digits for a small number."""
    return float(f"{value:.4g}") if SMALLEST_FIGURE < abs(value) < 1e-3 else round(value, 6)
