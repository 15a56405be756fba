"""Read the results of DVC experiments and rank them, averaged over seeds and folds."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stagework.config.params import read_yaml
from stagework.config.stored import as_asked
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.hashing import stable_hash
from stagework.core.log import figure, say, say_skipped
from stagework.core.markdown import show
from stagework.experiments.revisions import fetch, open_repository

_CARD = paths.BEST_MODEL / "card.json"
_STAGE_OUTPUTS = {
    paths.INGESTED,
    paths.SPLIT,
    paths.ENCODER,
    paths.EMBEDDED,
    paths.NORMALISER,
    paths.CHUNKS,
}


@dataclass(frozen=True)
class Experiment:
    name: str
    recipe: dict[str, Any]  # its settings and input hashes, except for the seed and the fold
    repeat: tuple[int, int | None]  # the seed and the fold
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
        tested = "one split" if run.repeat[1] is None else "folds"
        kind = (run.recipe["task"], run.recipe["data"], run.headline["name"], tested)
        sets[kind][json.dumps(run.recipe)].setdefault(run.repeat, run)
    rankings = []
    for (task, data, measure, tested), by_recipe in sets.items():
        groups = [list(repeats.values()) for repeats in by_recipe.values()]
        first, *others = [group[0].recipe for group in groups]
        varying = [key for key in first if any(other.get(key) != first[key] for other in others)]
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


def _format_spread(spread: dict[str, Any]) -> str:
    deviation = f" ± {figure(spread['deviation'])}" if spread["deviation"] else ""
    return figure(spread["mean"]) + deviation


def show_rankings(rankings: list[dict[str, Any]], style: str) -> None:
    for ranking in rankings:
        rows = [
            [
                " ".join(f"{key}={value}" for key, value in group["settings"].items())
                or "(all alike)",
                len(group["experiments"]),
                _format_spread(group["valid"]),
                _format_spread(group["test"]),
                ", ".join(group["experiments"]),
            ]
            for group in ranking["groups"]
        ]
        title = "{task} on {data}, {tested_on}: {measure} as mean ± std, ranked by validation"
        header = ["settings", "runs", "valid", "test", "experiments"]
        show(style, title.format(**ranking), header, rows)


def _read(name: str, revision: str) -> Experiment:
    with tempfile.TemporaryDirectory() as folder:
        root = fetch(revision, [_CARD, paths.LOCK, paths.METRICS, paths.VALIDATION], Path(folder))
        card, stages = read_json(root / _CARD), read_yaml(root / paths.LOCK)["stages"]
        recipe = as_asked(card)
        valid, test = [
            read_json(root / path).get(recipe["task"], {}).get(card["headline"]["name"])
            for path in (paths.VALIDATION, paths.METRICS)
        ]
    if valid is None or test is None:
        raise StageworkError(f"it has no {card['headline']['name']}")
    deps = (
        dep
        for stage, entry in stages.items()
        if stage not in ("baseline", "blend", "evaluate")
        for dep in entry.get("deps", [])
    )
    inputs = sorted(
        {f"{dep['path']} {dep['md5']}" for dep in deps if Path(dep["path"]) not in _STAGE_OUTPUTS}
    )
    recipe["code and files"] = f"{stable_hash(*inputs):016x}"[:6]
    repeat = recipe.pop("seed"), recipe.pop("fold")
    return Experiment(name, recipe, repeat, card["headline"], valid, test)


def read_experiments(all_commits: bool) -> Iterator[Experiment]:
    with open_repository() as repository:
        by_commit = repository.experiments.ls(rev="HEAD", all_commits=all_commits)
        # 'dvc exp run --run-all' exits with 0 whatever became of its runs.
        stash = repository.experiments.celery_queue.failed_stash
        if failed := [entry.name for entry in stash.stash_revs.values()]:
            say(
                f"Warning: {len(failed)} queued run(s) failed, and are not counted: "
                f"{listing(failed, 10)}. 'dvc queue logs NAME' has the cause, and "
                "'dvc queue remove --failed' forgets them."
            )
    experiments = sorted(entry for entries in by_commit.values() for entry in entries)
    for name, revision in [*experiments, ("HEAD", "HEAD")]:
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
