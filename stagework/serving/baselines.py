"""Score the baselines that a task's learner builds."""

from collections.abc import Mapping
from typing import Any

from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import calibrate, open_chunks, score_rows
from stagework.serving.saved import make_learner
from stagework.store.columns import Table
from stagework.task import Learner

# Settings that are meant for the model, and would change a baseline's figures.
_NEUTRAL = {"class_weights": {}, "balanced_sampling": False, "calibrate": True}


def baseline_results(
    task: str,
    learner: Learner[Any],
    train: Table,
    scored: Chunks,
    measures: Mapping[str, Measure] | None = None,
) -> dict[str, Table]:
    """Score each baseline, after calibrating it on the validation split like a model."""
    # A new learner has neither the model's calibration nor a probe's shortcut past the inputs.
    sections, additions = learner.settings, learner.custom_additions
    neutral = {key: _NEUTRAL[key] for key in _NEUTRAL.keys() & type(sections.train).model_fields}
    sections = sections.model_copy(update={"train": sections.train.model_copy(update=neutral)})
    learner = make_learner(task, sections, learner.normaliser, learner.headline, False)
    learner.custom_additions = additions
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
