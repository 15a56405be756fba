"""Summarise a model's measures with their intervals, beside those of its baselines."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import figure
from stagework.evaluation.intervals import (
    ENOUGH_UNITS,
    Interval,
    Units,
    intervals,
    written_interval,
)
from stagework.evaluation.measures import Measure, measure_all
from stagework.store.columns import Table

_WIDEST = 0.3  # of a share's interval, or of another measure's as a part of twice its value


@dataclass(frozen=True)
class MetricSummary:
    measures: Mapping[str, Measure]  # the first is the headline measure
    values: dict[str, float]  # also holds the values that the task's reporter adds
    intervals: dict[str, Interval | None]
    baselines: dict[str, dict[str, float]]
    examples: int
    interval_note: str
    groups: int

    @classmethod
    def of(
        cls,
        results: Table,
        units: Units,
        measures: Mapping[str, Measure],
        baselines: Mapping[str, Table],
        more: Mapping[str, float] | None = None,
    ) -> Self:
        return cls(
            measures,
            {**measure_all(measures, results), **(more or {})},
            intervals(results, measures, units),
            {name: measure_all(measures, table) for name, table in baselines.items()},
            len(np.unique(results["example"])),
            units.interval_note,
            units.groups,
        )

    def answer(self, examples: str) -> str:
        """State the headline measure in one sentence. `examples` is a noun: "test examples"."""
        name, tested = next(iter(self.measures)), f"{self.examples:,} {examples}"
        if not math.isfinite(self.values[name]):
            return f"The {tested} give no {name}."
        interval = written_interval(self.intervals[name])
        suffix = f" (95% interval {interval})" if interval else ""
        return f"On {tested}, {name} is {figure(self.values[name])}{suffix}."

    def why_too_small(self) -> str | None:
        """Say why the tested examples are too few to judge a model by, if they are."""
        name, measure = next(iter(self.measures.items()))
        if self.groups < ENOUGH_UNITS:
            noun = "example(s)" if self.groups == self.examples else "independent group(s)"
            return f"it has only {self.groups} {noun}"
        low, high = self.intervals[name] or (0, 0)
        scale = 1 if np.isfinite(measure.range[1]) else 2 * abs(self.values[name])
        return (
            f"{name} could be from {figure(low)} to {figure(high)}"
            if high - low > _WIDEST * scale
            else None
        )

    def without(self, names: Iterable[str]) -> list[str]:
        """List the measures that have a finite value, except for `names`."""
        unwanted = set(names)
        return [
            name
            for name, value in self.values.items()
            if name not in unwanted and math.isfinite(value)
        ]

    def main_names(self) -> list[str]:
        return self.without(name for name, measure in self.measures.items() if measure.is_minor)

    def table(self, model: str, names: Iterable[str]) -> list[list[str]]:
        """A header, and a row for each of the measures."""
        baseline_headers = [f"{name} (baseline)" for name in self.baselines]
        rows = (
            [name, _cell(self.values[name]), written_interval(self.intervals.get(name))]
            + [_cell(values.get(name, math.nan)) for values in self.baselines.values()]
            for name in names
        )
        return [["measure", model, "95% interval", *baseline_headers], *rows]

    def save(self, path: Path) -> None:
        cell = partial(_cell, is_stored=True)
        rows = (
            [name, cell(value), *map(cell, self.intervals.get(name) or [math.nan] * 2)]
            + [cell(values.get(name, math.nan)) for values in self.baselines.values()]
            for name, value in self.values.items()
        )
        baseline_headers = (f"baseline.{name}" for name in self.baselines)
        write_csv(path, ["measure", "value", "low", "high", *baseline_headers], rows)


def _cell(value: float, is_stored: bool = False) -> str:
    return figure(value, is_stored=is_stored) if math.isfinite(value) else ""
