"""Reading the results of DVC's experiments, and summarising them."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from stagework.config.params import read_yaml
from stagework.config.stored import as_asked
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.hashing import stable_hash
from stagework.core.log import say, say_skipped
from stagework.evaluation.ranking import Experiment, rank_experiments, show_rankings
from stagework.pipeline.revisions import fetch, open_repository

_CARD = paths.BEST_MODEL / "card.json"

_MADE_BY_STAGES = {
    str(path)
    for path in (
        paths.INGESTED,
        paths.SPLIT,
        paths.ENCODER,
        paths.EMBEDDED,
        paths.NORMALISER,
        paths.CHUNKS,
    )
}


def _read(name: str, revision: str) -> Experiment:
    with tempfile.TemporaryDirectory() as folder:
        root = fetch(revision, [_CARD, paths.LOCK, paths.METRICS, paths.VALIDATION], Path(folder))
        card, stages = read_json(root / _CARD), read_yaml(root / paths.LOCK)["stages"]
        recipe = as_asked(card)
        values = [
            read_json(root / path).get(recipe["task"], {}).get(card["headline"]["name"])
            for path in (paths.VALIDATION, paths.METRICS)
        ]
    if None in values:
        raise StageworkError(f"it has no {card['headline']['name']}")
    deps = (
        dep
        for stage, entry in stages.items()
        if stage not in ("baseline", "evaluate")
        for dep in entry.get("deps", [])
    )
    inputs = sorted(
        {f"{dep['path']} {dep['md5']}" for dep in deps if dep["path"] not in _MADE_BY_STAGES}
    )
    recipe["code and files"] = f"{stable_hash(*inputs):016x}"[:6]
    return Experiment(
        name,
        recipe,
        (recipe.pop("seed"), recipe.pop("fold")),
        card["headline"],
        values[0],
        values[1],
    )


def read_experiments(all_commits: bool) -> Iterator[Experiment]:
    with open_repository() as repository:
        by_commit = repository.experiments.ls(rev="HEAD", all_commits=all_commits)
        # 'dvc exp run --run-all' exits with 0 whatever became of its runs.
        if failed := [
            entry.name
            for entry in repository.experiments.celery_queue.failed_stash.stash_revs.values()
        ]:
            say(
                f"Warning: {len(failed)} queued run(s) failed, and are not counted: "
                f"{listing(failed, 10)}. 'dvc queue logs NAME' has the cause, and "
                "'dvc queue remove --failed' forgets them."
            )
    for name, revision in [
        *sorted(entry for found in by_commit.values() for entry in found),
        ("HEAD", "HEAD"),
    ]:
        try:
            yield _read(name, revision or name)
        except StageworkError as error:
            if name != "HEAD":
                say_skipped(name, str(error))


def summarise_experiments(all_commits: bool, format: str) -> None:
    with redirect_stdout(sys.stderr):
        rankings = rank_experiments(list(read_experiments(all_commits)))
    if not rankings:
        raise StageworkError(
            "this commit has no experiments with results. Try 'dvc exp run --queue -S seed=0,1,2' "
            "and 'dvc exp run --run-all', or --all-commits."
        )
    if format == "json":
        print(json.dumps(rankings, indent=2))
    else:
        show_rankings(rankings, format)
