"""Score the linear baseline, and those that a task's learner builds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from stagework.core import paths
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import calibrate, open_chunks, score_rows
from stagework.inputs.text.terms import is_of_terms
from stagework.serving.saved import make_learner
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import CALIBRATION
from stagework.supervised.candidates.results import results_of
from stagework.supervised.learner import SupervisedLearner
from stagework.task import Learner

# Settings that are meant for the model, and would change a baseline's figures.
_NEUTRAL = {"class_weights": {}, "balanced_sampling": False, "calibrate": True}


def _neutral(task: str, learner: Learner[Any]) -> Learner[Any]:
    """Make a learner without the model's calibration, or a probe's shortcut past the inputs."""
    sections = learner.settings
    neutral = {key: _NEUTRAL[key] for key in _NEUTRAL.keys() & type(sections.train).model_fields}
    sections = sections.model_copy(update={"train": sections.train.model_copy(update=neutral)})
    arrays = {n: array for n, array in learner.normaliser.arrays.items() if not is_of_terms(n)}
    normaliser = replace(learner.normaliser, arrays=arrays)
    fresh = make_learner(task, sections, normaliser, learner.headline, False)
    fresh.custom_additions = learner.custom_additions
    return fresh


def linear_results(task: str, learner: Learner[Any]) -> dict[str, Table]:
    """Calibrate and score the test logits that the stage `baseline` wrote, if there are any."""
    stored = read_table(paths.LINEAR_RESULTS)
    if "logits" not in stored:  # verification has embeddings, which need no more work
        return {"linear": stored} if len(stored) else {}
    neutral = cast(SupervisedLearner[Any], _neutral(task, learner))
    logits = {"test": stored, CALIBRATION: read_table(paths.held_out("linear"))}
    results = calibrate(neutral, {name: results_of(neutral, logits[name]) for name in logits})[0]
    return {"linear": Table(results["test"].columns, stored.meta)}


def baseline_results(
    task: str,
    learner: Learner[Any],
    train: Table,
    scored: Chunks,
    measures: Mapping[str, Measure] | None = None,
) -> dict[str, Table]:
    """Score each baseline, after calibrating it on the validation split like a model."""
    learner = _neutral(task, learner)
    splits = {"scored": scored}
    by_name = {}
    if learner.calibrates:
        splits["valid"] = open_chunks("valid", learner, scored.device)
    for name in learner.baselines:
        learner.prepare(baseline := learner.build_baseline(name), train)
        baseline.to(scored.device)
        results = {
            split: score_rows(learner, baseline, chunks, measures=measures)
            for split, chunks in splits.items()
        }
        by_name[name] = calibrate(learner, results)[0]["scored"]
    return by_name
