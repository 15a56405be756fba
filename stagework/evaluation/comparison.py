"""Whether the difference between two runs on the same test split is real."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, choices
from stagework.core.log import SMALLEST_FIGURE, figure
from stagework.evaluation.display import show
from stagework.evaluation.intervals import half_widths, verdict
from stagework.evaluation.measures import Measure, measure_all
from stagework.evaluation.record import Record


@dataclass(frozen=True)
class TestedRun:
    name: str
    record: Record
    measures: Mapping[str, Measure]
    settings: dict[str, Any]  # by dotted keys


def compare(
    first: TestedRun, second: TestedRun, chosen: list[str], examples: int
) -> dict[str, Any]:
    ours, theirs = first.record.examples, second.record.examples
    if (
        first.settings["task"] != second.settings["task"]
        or ours.meta["test_set"] != theirs.meta["test_set"]
    ):
        described = (
            f"{run.name} has {len(run.record.results):,} rows of "
            f"{run.settings['task']} from {run.settings['data']}"
            for run in (first, second)
        )
        raise StageworkError(
            f"the test sets differ: {', and '.join(described)}. "
            "A paired comparison needs the same data, split "
            "and fold. 'stagework summary' sets folds side by side."
        )
    shared = [name for name in first.measures if name in second.measures]
    for name in chosen:
        if name not in shared:
            raise StageworkError(f"there is no measure '{name}'. {choices(name, shared)}")
    runs = [
        (run.record.results, {name: run.measures[name] for name in chosen or shared})
        for run in (first, second)
    ]
    units = first.record.units()
    before, after = (measure_all(measures, results) for results, measures in runs)
    measures = {}
    for name, width in half_widths(runs, units).items():
        difference = after[name] - before[name]
        numbers = {
            "a": before[name],
            "b": after[name],
            "difference": difference,
            "low": difference - width,
            "high": difference + width,
        }
        found = verdict(difference, width, first.measures[name].maximise)
        if not first.measures[name].has_direction and found != "cannot tell":
            found = "higher" if difference > 0 else "lower"
        measures[name] = {
            **{key: value if math.isfinite(value) else None for key, value in numbers.items()},
            "verdict": found,
        }

    gains = second.record.scores - first.record.scores

    def changed(sign: int) -> dict[str, Any]:
        count = int((sign * gains > SMALLEST_FIGURE).sum())
        rows = np.argsort(-sign * gains, kind="stable")[: min(count, examples)]
        listed = [
            {
                "id": theirs["id"][row],
                "a": first.record.scores[row],
                "b": second.record.scores[row],
                "about": theirs["about"][row],
            }
            for row in rows
        ]
        return {"count": count, "examples": listed}

    a, b = first.settings, second.settings
    return {
        "a": first.name,
        "b": second.name,
        "settings": {key: [a.get(key), b.get(key)] for key in a | b if a.get(key) != b.get(key)},
        "measures": measures,
        "covers": units.covers,
        "fixed": changed(1),
        "broken": changed(-1),
    }


def show_comparison(found: dict[str, Any], style: str) -> None:
    names = [found["a"], found["b"]]
    settings = [[key, *map(str, values)] for key, values in found["settings"].items()]
    show(
        style,
        "Settings that differ:" if settings else "No setting differs.",
        ["setting", *names],
        settings,
    )
    rows = []
    for name, row in found["measures"].items():
        difference = "" if row["difference"] is None else figure(row["difference"], "+")
        interval = (
            ""
            if row["low"] is None
            else " to ".join(figure(row[end], "+") for end in ("low", "high"))
        )
        rows.append([name, row["a"], row["b"], difference, interval, row["verdict"]])
    show(
        style,
        f"{names[1]} against {names[0]} on the test split:",
        ["measure", *names, "difference", "95% interval", "verdict"],
        rows,
    )
    show(style, f"{found['covers']} They do not cover another seed: see 'stagework summary'.")
    for kind in ("fixed", "broken"):
        listed = [
            [row["id"], row["a"], row["b"], row["about"][:120]] for row in found[kind]["examples"]
        ]
        show(style, f"Examples {kind}: {found[kind]['count']:,}", ["example", *names, ""], listed)
