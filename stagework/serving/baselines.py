"""Score the baselines that a task's learner builds."""

from collections.abc import Mapping
from typing import Any

from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import calibrate, open_chunks, score_rows
from stagework.serving.saved import make_learner
from stagework.store.columns import Table
from stagework.task import Learner


def baseline_results(
    task: str,
    learner: Learner[Any],
    train: Table,
    scored: Chunks,
    measures: Mapping[str, Measure] | None = None,
) -> dict[str, Table]:
    """Score each baseline, after calibrating it on the validation split like a model."""
    if learner.embeddings_suffice and "encoder" in learner.normaliser.facts:
        # A probe's learner gathers only embeddings, and a baseline may read the inputs themselves.
        learner = make_learner(task, learner.settings, learner.normaliser)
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
