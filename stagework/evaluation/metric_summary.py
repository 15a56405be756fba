"""A model's measures with their intervals, beside its baselines'."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import figure
from stagework.evaluation.intervals import Interval, Units, intervals, written_interval
from stagework.evaluation.measures import Measure, measure_all
from stagework.store.columns import Table


@dataclass(frozen=True)
class MetricSummary:
    measures: Mapping[str, Measure]  # the first is the headline measure
    values: dict[str, float]  # of those, and of any that the task's reporter adds
    intervals: dict[str, Interval | None]
    baselines: dict[str, dict[str, float]]
    examples: int
    interval_note: str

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
            {name: measure_all(measures, own) for name, own in baselines.items()},
            len(np.unique(results["example"])),
            units.interval_note,
        )

    def answer(self, examples: str) -> str:
        """One sentence. `examples` says what they are."""
        name, tested = next(iter(self.measures)), f"{self.examples:,} {examples}"
        if not math.isfinite(self.values[name]):
            return f"The {tested} give no {name}."
        interval = written_interval(self.intervals[name])
        doubt = f" (95% interval {interval})" if interval else ""
        return f"On {tested}, {name} is {figure(self.values[name])}{doubt}."

    def without(self, names: Iterable[str]) -> list[str]:
        """The names of the other values that are defined."""
        unwanted = set(names)
        return [
            name for name, own in self.values.items() if name not in unwanted and math.isfinite(own)
        ]

    def main_names(self) -> list[str]:
        return self.without(name for name, measure in self.measures.items() if measure.is_minor)

    def table(self, model: str, names: Iterable[str]) -> list[list[str]]:
        """A header, and a row for each of the measures."""
        rivals = [f"{name} (baseline)" for name in self.baselines]
        rows = (
            [name, _cell(self.values[name]), written_interval(self.intervals.get(name))]
            + [_cell(found.get(name, math.nan)) for found in self.baselines.values()]
            for name in names
        )
        return [["measure", model, "95% interval", *rivals], *rows]

    def save(self, path: Path) -> None:
        rows = (
            [name, _cell(value), *map(_cell, self.intervals.get(name) or [math.nan] * 2)]
            + [_cell(found.get(name, math.nan)) for found in self.baselines.values()]
            for name, value in self.values.items()
        )
        rivals = (f"baseline.{name}" for name in self.baselines)
        write_csv(path, ["measure", "value", "low", "high", *rivals], rows)


def _cell(value: float) -> str:
    return figure(value) if math.isfinite(value) else ""
