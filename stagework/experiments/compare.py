"""Compare the test results of two revisions, each with all its seeds."""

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
    examples = examples or examples_listed(format)
    with redirect_stdout(sys.stderr):  # keep stdout for the comparison, which may be piped
        comparison = _compare(RevisionRuns(a), RevisionRuns(b), measure, examples, seeds or 1)
    if format == "json":
        print(json.dumps(comparison, indent=2))
    else:
        show_comparison(comparison, format)
    decisive = (comparison["measures"][name] for name in measure or [comparison["headline"]])
    if fail_if_worse and any(row["verdict"] == "worse" for row in decisive):
        raise SystemExit(_WORSE_EXIT_CODE)


def _compare(
    a: RevisionRuns, b: RevisionRuns, chosen: list[str], examples: int, seeds: int
) -> dict[str, Any]:
    check_comparable(a.runs[0], b.runs[0], chosen)  # before any training
    if a.recipe == b.recipe:
        about = "seed" if a.seeds != b.seeds else "same"
        comparison = compare(a.runs, b.runs, chosen, examples, about)
        if seeds > 1:
            comparison["notes"].append("No seed was trained, since there is no change to judge.")
        return comparison
    for side in (a, b):
        add_seeds(side, seeds)
    return compare(a.runs, b.runs, chosen, examples)


def add_seeds(side: RevisionRuns, wanted: int) -> None:
    """Find the side's existing seeds, and train more until it has `wanted`."""
    side.find_seeds()
    free = (seed for seed in count() if seed not in side.seeds)
    if missing := list(islice(free, max(wanted - len(side.seeds), 0))):
        train_seeds(side.name, {seed: side.experiment_name(seed) for seed in missing})
        side.find_seeds()
        if len(side.seeds) < wanted:
            raise StageworkError(
                f"{side.name} now trains with other settings or files than it did, so the new "
                "seeds are not comparable. Run 'dvc repro' there first."
            )
