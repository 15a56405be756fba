"""Ranking experiments, with those that differ only in seed or fold taken together."""

import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from stagework.core.log import figure
from stagework.evaluation.display import show


@dataclass(frozen=True)
class Experiment:
    name: str
    recipe: dict[str, Any]  # all that shaped it but the seed and the fold
    repeat: tuple[int, int | None]
    headline: dict[str, Any]
    valid: float
    test: float


def rank_experiments(runs: list[Experiment]) -> list[dict[str, Any]]:
    """Make a ranking for each task and data."""
    sets: dict[tuple[str, ...], dict[str, dict[Any, Experiment]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for run in runs:
        # Folds test other examples than the plain split does, so the two are not averaged.
        kind = (
            run.recipe["task"],
            run.recipe["data"],
            run.headline["name"],
            "one split" if run.repeat[1] is None else "folds",
        )
        sets[kind][json.dumps(run.recipe)].setdefault(run.repeat, run)
    rankings = []
    for (task, data, measure, tested), by_recipe in sets.items():
        groups = [list(repeats.values()) for repeats in by_recipe.values()]
        recipes = [group[0].recipe for group in groups]
        varying = [
            key
            for key in recipes[0]
            if any(recipe.get(key) != recipes[0][key] for recipe in recipes)
        ]
        rows: list[dict[str, Any]] = [
            {
                "settings": {key: group[0].recipe.get(key) for key in varying},
                "experiments": [run.name for run in group],
                "valid": _spread([run.valid for run in group]),
                "test": _spread([run.test for run in group]),
            }
            for group in groups
        ]
        rows.sort(key=lambda row: row["valid"]["mean"], reverse=groups[0][0].headline["maximise"])
        rankings.append(
            {"task": task, "data": data, "measure": measure, "tested_on": tested, "groups": rows}
        )
    return rankings


def _spread(values: list[float]) -> dict[str, float | None]:
    return {
        "mean": statistics.fmean(values),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
    }


def _written(spread: dict[str, Any]) -> str:
    return figure(spread["mean"]) + (
        f" ± {figure(spread['deviation'])}" if spread["deviation"] else ""
    )


def show_rankings(rankings: list[dict[str, Any]], style: str) -> None:
    for ranking in rankings:
        rows = [
            [
                " ".join(f"{key}={value}" for key, value in group["settings"].items())
                or "(all alike)",
                len(group["experiments"]),
                _written(group["valid"]),
                _written(group["test"]),
                ", ".join(group["experiments"]),
            ]
            for group in ranking["groups"]
        ]
        title = "{task} on {data}, {tested_on}: {measure} as mean ± deviation, by validation"
        show(
            style,
            title.format(**ranking),
            ["settings", "runs", "valid", "test", "experiments"],
            rows,
        )
