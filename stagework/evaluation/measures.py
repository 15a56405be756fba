"""A measure is a function of the table that holds one result for each example."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from stagework.store.columns import Table


@dataclass(frozen=True)
class Measure:
    """`needs` names a pass of `Learner.score_whole`. Validation makes it only if it is watched."""

    compute: Callable[[Table], float]
    maximise: bool = True
    needs: str | None = None


def mean(column: str, maximise: bool = True, needs: str | None = None) -> Measure:
    return Measure(lambda results: float(results[column].mean(dtype=np.float64)), maximise, needs)


def measure_all(measures: Mapping[str, Measure], results: Table) -> dict[str, float]:
    return {name: float(measure.compute(results)) for name, measure in measures.items()}


def as_metrics(values: Mapping[str, float]) -> dict[str, float]:
    """For a metrics file. JSON cannot hold NaN, so a measure that is undefined is left out."""
    return {name: round(value, 6) for name, value in values.items() if math.isfinite(value)}
