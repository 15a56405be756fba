"""Predicted numbers against true ones, their residuals, and the largest errors."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.report.pictures import picture
from stagework.store.columns import Table
from stagework.targets.numbers.measures import residuals
from stagework.targets.report_tables import MISTAKES, write_examples
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_MOST_POINTS = 20_000


def report_numbers(
    evaluation: Evaluation,
    rounded: Callable[[float], str],
    plots: Path,
    details: Path,
    most: int,
    shown: Sequence[str],
) -> Mistakes:
    results, width = evaluation.results, evaluation.calibration.get("half_width")
    drawn = results.take(np.random.default_rng(0).permutation(len(results))[:_MOST_POINTS])
    _draw_predictions(plots / "predicted_against_true.png", drawn, width)
    _draw_residuals(plots / "residuals.png", drawn, width)

    errors = residuals(results)
    worst = np.argsort(-np.abs(errors), kind="stable")[:most]
    columns = {
        "predicted": list(map(rounded, results["value"][worst])),
        "residual": list(map(rounded, errors[worst])),
    }
    write_examples(evaluation, details / MISTAKES, worst, shown, columns)
    return worst, columns["predicted"]


def _dots(count: int) -> dict[str, Any]:
    """Return a scatter style whose dots get smaller and fainter as their number grows."""
    size, alpha = np.clip(600 / count**0.5, 5, 25), np.clip(15 / count**0.5, 0.1, 0.8)
    return {"s": size, "alpha": alpha, "linewidths": 0}


def _draw_predictions(path: Path, results: Table, width: float | None) -> None:
    both = np.concatenate([results["label"], results["value"]])
    ends = np.array([both.min(), both.max()])
    with picture(path, 5.5, 5.8) as figure:
        axes = figure.subplots()
        axes.scatter(results["label"], results["value"], **_dots(len(results)))
        axes.plot(ends, ends, "k", linewidth=1, label="exact")
        limits = axes.get_ylim()
        if width is not None:
            band = axes.fill_between(ends, ends - width, ends + width, color="C1", alpha=0.12)
            band.set(zorder=0, label="within the 90% interval")
        axes.set(xlabel="true", ylabel="predicted", title="Test examples", xlim=limits, ylim=limits)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)


def _draw_residuals(path: Path, results: Table, width: float | None) -> None:
    errors = residuals(results)
    with picture(path, 9, 3.8) as figure:
        points, spread = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
        points.scatter(results["value"], errors, **_dots(len(results)))
        points.set(xlabel="predicted", ylabel="true less predicted", title="Test examples")
        spread.hist(errors, int(np.clip(len(errors) ** 0.5, 5, 50)), orientation="horizontal")
        spread.set_xlabel("examples")
        for axes in (points, spread):
            axes.axhline(0, color="k", linewidth=1)
            for side in () if width is None else (-width, width):
                axes.axhline(side, color="C1", linestyle="--", linewidth=1)
        if width is not None:
            figure.legend(points.lines[-1:], ["the 90% interval"], loc="outside lower center")
