"""Decide whether two sides differ significantly. Each side has one run for each of its seeds."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, choices
from stagework.core.log import SMALLEST_FIGURE
from stagework.evaluation.differences import Difference, adjusted_p_values, differences, verdict
from stagework.evaluation.measures import Measure, main_measures
from stagework.evaluation.scoring import listed_measures, tested_measures
from stagework.evaluation.stored_results import StoredResults, score_name, shared_examples
from stagework.evaluation.verdict_text import explanation, headline_sentence
from stagework.task import Learner


@dataclass(frozen=True)
class TestedRun:
    name: str
    record: StoredResults
    measures: Mapping[str, Measure]
    listed: Collection[str]  # the measures that are compared unless others are asked for
    settings: dict[str, Any]  # by dotted keys
    score_name: str
    is_baseline: bool = False  # whether its model is one that learns nothing, such as `majority`

    @property
    def is_random(self) -> bool:
        """Whether another seed gives another model. A probe without epochs is fitted exactly."""
        return not self.is_baseline and self.settings.get("epochs", 1) is not None


def tested_run(
    name: str, record: StoredResults, learner: Learner[Any], settings: dict[str, Any]
) -> TestedRun:
    measures = {
        name: measure
        for name, measure in tested_measures(learner).items()
        if all(column in record.results for column in measure.columns)
    }
    listed = listed_measures(learner, measures)
    is_baseline = settings["model"] in (*learner.baselines, "majority")
    return TestedRun(
        name, record, measures, set(listed), settings, score_name(learner), is_baseline
    )


def check_comparable(first: TestedRun, second: TestedRun, chosen: Sequence[str]) -> None:
    is_same_task = first.settings["task"] == second.settings["task"]
    if is_same_task and (
        next(iter(second.measures)) not in first.measures or first.score_name != second.score_name
    ):
        raise StageworkError(
            f"{first.name} and {second.name} predict different kinds of answer, "
            "so their measures cannot be compared."
        )
    if not is_same_task or not shared_examples([first.record, second.record]).size:
        raise StageworkError(_mismatch_message(first, second))
    shared = [name for name in first.measures if name in second.measures]
    for name in chosen:
        if name not in shared:
            raise StageworkError(f"there is no measure '{name}'. {choices(name, shared)}")


def compare(
    a: Sequence[TestedRun],
    b: Sequence[TestedRun],
    chosen: Sequence[str] = (),
    examples: int = 10,
    about: str = "",
) -> dict[str, Any]:
    """Compare side B with side A. Each side's first run is the one that the user named.

    `about` is `same` if nothing differs, `seed` if only the seed does, and `files` for two model
    folders.
    """
    runs, first, second = [*a, *b], a[0], b[0]
    check_comparable(first, second, chosen)
    records, counts = _on_shared_examples(runs, second)
    headline, *shared = (name for name in second.measures if name in first.measures)
    listed = [
        headline,
        *(name for name in shared if name in first.listed and name in second.listed),
    ]
    names = list(dict.fromkeys(chosen)) or listed
    measured = [
        (record.results, {name: run.measures[name] for name in names})
        for run, record in zip(runs, records, strict=True)
    ]
    units = records[0].units()
    measures = measured[0][1]
    gaps = differences(measured[: len(a)], measured[len(a) :], units)
    p_values = adjusted_p_values(gaps)
    if not about:
        # A baseline is a floor that every seed must clear, so one run can be held against it.
        needs_seeds = any(run.is_random for run in runs) and not any(
            run.is_baseline for run in runs
        )
        about = "change" if len(runs) > 2 else "models" if needs_seeds else "fixed"
    if about in ("seed", "models"):  # the seed alone could explain any gap
        p_values = dict.fromkeys(gaps, 1.0)

    ours, theirs = first.settings, second.settings
    comparison = {
        "a": first.name,
        "b": second.name,
        "headline": names[0],
        "about": about,
        "seeds": {"a": _seeds(a), "b": _seeds(b)},
        "examples": counts,
        "settings": {
            key: [ours.get(key), theirs.get(key)]
            for key in ours | theirs
            if ours.get(key) != theirs.get(key) and (key != "seed" or len(runs) == 2)
        },
        "measures": {name: _row(gaps[name], p_values[name], measures[name]) for name in names},
        "main_measures": list(main_measures(measures, [names[0], *chosen])),
        "covers": units.interval_note,
        "score": first.score_name,
        **_changed_examples(records[: len(a)], records[len(a) :], examples),
    }
    comparison["summary"] = headline_sentence(comparison)
    comparison["notes"] = explanation(comparison, gaps[names[0]])
    return comparison


def _seeds(side: Sequence[TestedRun]) -> list[int]:
    return sorted(run.settings["seed"] for run in side)


def _on_shared_examples(
    runs: Sequence[TestedRun], second: TestedRun
) -> tuple[list[StoredResults], dict[str, int]]:
    """Keep the examples that all runs tested and none trained on. Also return their counts."""
    first, records = runs[0], [run.record for run in runs]
    places = shared_examples(records)
    pairs = list(zip(records, places, strict=True))
    is_trained_on = np.any([record.trained_on[indices] for record, indices in pairs], 0)
    if not (is_kept := ~is_trained_on).any():
        raise StageworkError(
            f"each of the {len(is_kept):,} examples that {first.name} and {second.name} share was "
            "also trained on, so they say nothing about new data. Use 'stagework score --against' "
            "on other data."
        )
    counts = {
        "a": len(first.record.examples),
        "b": len(second.record.examples),
        "shared": len(is_kept),
        "trained_on": int(is_trained_on.sum()),
        "compared": int(is_kept.sum()),
    }
    return [record.take(indices[is_kept]) for record, indices in pairs], counts


def _mismatch_message(first: TestedRun, second: TestedRun) -> str:
    described = (
        f"{run.name} has {len(run.record.examples):,} examples of "
        f"{run.settings['task']} from {run.settings['data']}"
        for run in (first, second)
    )
    old = [run.name for run in (first, second) if "content" not in run.record.examples]
    advice = (
        f"The results of {old[0]} are from an earlier release, and do not say which examples they "
        "hold. Run 'dvc repro' there."
        if old
        else "They share none, as happens when later rows move a split by time. Run both models on "
        "new data with 'stagework score --against', or use 'stagework summary' for folds."
    )
    return f"the test sets differ: {', and '.join(described)}. {advice}"


def _row(gap: Difference, p_value: float, measure: Measure) -> dict[str, Any]:
    width, span = gap.half_width(), measure.range[1] - measure.range[0]
    numbers = {
        "a": gap.a,
        "b": gap.b,
        "difference": gap.value,
        "low": max(gap.value - width, -span) if math.isfinite(width) else math.nan,
        "high": min(gap.value + width, span) if math.isfinite(width) else math.nan,
        "smallest_visible": width,
    }
    return {
        **{key: value if math.isfinite(value) else None for key, value in numbers.items()},
        "verdict": verdict(gap.value, p_value, measure),
    }


def _changed_examples(a: list[StoredResults], b: list[StoredResults], most: int) -> dict[str, Any]:
    before, after = (np.mean([record.scores for record in side], 0) for side in (a, b))
    gains = after - before
    ids, about = b[0].examples["id"], b[0].examples["about"]

    def changed(sign: int) -> dict[str, Any]:
        count = int((sign * gains > SMALLEST_FIGURE).sum())
        rows = np.argsort(-sign * gains, kind="stable")[: min(count, most)]
        listed = [
            {"id": ids[row], "a": before[row], "b": after[row], "about": about[row]} for row in rows
        ]
        return {"count": count, "examples": listed}

    return {"fixed": changed(1), "broken": changed(-1)}
