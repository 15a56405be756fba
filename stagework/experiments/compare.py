"""Comparing the test results of two revisions, each with all its seeds."""

import json
import sys
from contextlib import redirect_stdout
from itertools import count, islice
from typing import Any

from stagework.core.errors import StageworkError
from stagework.evaluation.verdict_text import examples_listed, show_comparison
from stagework.evaluation.verdicts import check_comparable, compare
from stagework.experiments.clone import train_seeds
from stagework.experiments.revision_results import RevisionRuns

_WORSE_EXIT_CODE = 3


def compare_revisions(
    a: str,
    b: str,
    measure: list[str],
    examples: int | None,
    seeds: int | None,
    format: str,
    fail_if_worse: bool,
) -> None:
    with redirect_stdout(sys.stderr):  # so that only the comparison is piped on
        found = _compare(
            RevisionRuns(a),
            RevisionRuns(b),
            measure,
            examples or examples_listed(format),
            seeds or 1,
        )
    if format == "json":
        print(json.dumps(found, indent=2))
    else:
        show_comparison(found, format)
    decisive = measure or [found["headline"]]
    if fail_if_worse and any(found["measures"][name]["verdict"] == "worse" for name in decisive):
        raise SystemExit(_WORSE_EXIT_CODE)


def _compare(
    a: RevisionRuns, b: RevisionRuns, chosen: list[str], examples: int, seeds: int
) -> dict[str, Any]:
    check_comparable(a.runs[0], b.runs[0], chosen)  # before any training
    if a.recipe == b.recipe:
        found = compare(
            a.runs, b.runs, chosen, examples, about="seed" if a.seeds != b.seeds else "same"
        )
        if seeds > 1:
            found["notes"].append("No seed was trained, since there is no change to judge.")
        return found
    for side in (a, b):
        add_seeds(side, seeds)
    return compare(a.runs, b.runs, chosen, examples)


def add_seeds(side: RevisionRuns, wanted: int) -> None:
    """Find all that exist, and train more if they are too few."""
    side.find_seeds()
    free = (seed for seed in count() if seed not in side.seeds)
    if missing := list(islice(free, max(wanted - len(side.seeds), 0))):
        train_seeds(side.name, {seed: side.experiment_name(seed) for seed in missing})
        side.find_seeds()
        if len(side.seeds) < wanted:
            raise StageworkError(
                f"{side.name} now trains with other settings or files than it did, so the new "
                "seeds do not count as its own. Run 'dvc repro' there first."
            )
