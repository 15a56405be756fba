"""The reporter of the table preset, which also lists the slices where the model does worst."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import figure
from stagework.evaluation.scoring import tested_measures
from stagework.store.columns import Table
from stagework.store.input_keys import by_input, input_table
from stagework.supervised import reporter
from stagework.task import Evaluation

_FEWEST_EXAMPLES, _MOST_SLICES = 30, 10
_QUARTILES = (0.25, 0.5, 0.75)


class Reporter(reporter.Reporter):
    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        self._write_slices(evaluation, details / "slices.csv")
        return super().write(evaluation, plots, details)

    def _write_slices(self, evaluation: Evaluation, path: Path) -> None:
        """Rank slices by how many standard errors their mean score lies below the others'."""
        results = evaluation.results
        scores = self.learner.example_scores(results).astype(float)
        name, measure = next(iter(tested_measures(self.learner).items()))
        ranked = []
        for key, entry in by_input(self.learner.normaliser.facts).items():
            view = input_table(evaluation.examples, key)
            for title, marks in _slices(entry["kind"], view, results["example"]):
                if _FEWEST_EXAMPLES <= (count := int(marks.sum())) < len(marks):
                    gap = (scores[marks].mean() - scores.mean()) * math.sqrt(count)
                    ranked.append((gap, entry["column"], title, np.flatnonzero(marks)))
        rows = []
        for gap, column, title, places in sorted(ranked, key=lambda entry: entry[0])[:_MOST_SLICES]:
            value = measure.compute(results.take(places))
            if gap < 0:
                rows.append(
                    [column, title, len(places), figure(value) if math.isfinite(value) else ""]
                )
        write_csv(path, ["column", "slice", "examples", name], rows)


def _slices(kind: str, examples: Table, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if kind == "category":
        names, places = examples["value"].take(rows).numbered()
        for number in np.flatnonzero(np.bincount(places) >= _FEWEST_EXAMPLES):
            yield names[number] or "(blank)", places == number
    elif kind in ("number", "date"):
        values = examples["value"][rows]
        yield "(blank)", np.isnan(values)
        if np.isnan(values).all():
            return
        cuts = np.unique(np.nanquantile(values, _QUARTILES, method="nearest"))
        quarters = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
        for quarter in np.unique(quarters[quarters >= 0]):
            ends = values[quarters == quarter].min(), values[quarters == quarter].max()
            spelt = (
                np.datetime64(int(end), "s").astype("M8[D]") if kind == "date" else f"{end:.6g}"
                for end in ends
            )
            yield " to ".join(dict.fromkeys(map(str, spelt))), quarters == quarter
