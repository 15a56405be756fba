"""Draw each row's learning curves, with a band across its runs."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stagework.core.errors import StageworkError
from stagework.experiments.summary.ranking import shared_folds
from stagework.experiments.summary.rows import Row
from stagework.report.pictures import picture, short
from stagework.serving.outputs import replacing

_OUR_START = b"%PDF-1.4\n%\xac\xdc \xab\xba"  # as Matplotlib writes it
_LEGEND_WIDTH = 85  # characters
_LINES = ("-", "--", ":", "-.")  # for when the ten colours are used up


def band(curves: Sequence[pd.DataFrame], column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the epochs that every run reached, and the mean and standard deviation there.

    Going on with the runs that lasted would show their luck as progress.
    """
    points = [curve[["epoch", column]].dropna().to_numpy(float).T for curve in curves]
    epochs = min(points, key=lambda point: point[0][-1])[0]
    values = np.array([np.interp(epochs, *point) for point in points])
    return epochs, values.mean(0), values.std(0, ddof=min(len(points) - 1, 1))


def draw_curves(path: Path, tables: Sequence[tuple[list[Row], str]]) -> None:
    """Draw two panels for each table, which comes with the name of its measure."""
    stepped = [
        ([row for row in rows if all(run.curves["step"].any() for run in row.runs)], rows, name)
        for rows, name in tables
    ]
    if not (stepped := [entry for entry in stepped if entry[0]]):
        raise StageworkError("--curves: none of these runs took a training step.")
    lines = [sum(_label(row.name).count("\n") + 1 for row in rows) for rows, _, _ in stepped]
    heights = [2.6 + 0.17 * count for count in lines]
    with (
        replacing(path, lambda start: start.startswith(_OUR_START)) as written,
        picture(written, 6.5, sum(heights)) as figure,
    ):
        parts = figure.subfigures(len(stepped), 1, squeeze=False, height_ratios=heights)[:, 0]
        for part, (rows, of_table, name) in zip(parts, stepped, strict=True):
            if not all(f"valid_{name}" in run.curves for row in rows for run in row.runs):
                name = "loss"  # a costly measure is not computed while training
            panels = {"train_loss": "training loss", f"valid_{name}": f"validation {name}"}
            for axes, (column, label) in zip(part.subplots(1, 2), panels.items(), strict=True):
                for number, row in enumerate(rows):
                    runs = row.on(shared_folds(of_table)) or row.runs
                    _draw_row(axes, [run.curves for run in runs], column, number, row.name)
                axes.set(xlabel="epoch", ylabel=short(label, 40))
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            entries = axes.get_legend_handles_labels()
            columns = max(min(_LEGEND_WIDTH // (max(map(len, entries[1])) + 8), 4), 1)
            part.legend(*entries, loc="outside lower center", ncols=columns, frameon=False)
            if len(stepped) > 1:
                part.suptitle(
                    short(rows[0].recipe["data"], 70) + ", folds" * (None not in rows[0].folds)
                )


def _label(name: str) -> str:
    return textwrap.fill(short(name, 500), _LEGEND_WIDTH)


def _draw_row(axes: Axes, curves: list[pd.DataFrame], column: str, number: int, name: str) -> None:
    colour, line = f"C{number % 10}", _LINES[number // 10 % len(_LINES)]
    epochs, mean, deviation = band(curves, column)
    marker = "o" if len(epochs) == 1 else ""
    axes.plot(epochs, mean, color=colour, linestyle=line, marker=marker, label=_label(name))
    axes.fill_between(epochs, mean - deviation, mean + deviation, color=colour, alpha=0.2, lw=0)
    for curve in curves:
        later = curve[curve["epoch"] >= epochs[-1]]
        axes.plot(later["epoch"], later[column], color=colour, linestyle=line, lw=0.5)
