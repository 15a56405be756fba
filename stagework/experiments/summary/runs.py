"""Gather the finished runs of experiments, branches and the workspace."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dvc.repo import Repo

from stagework.config.params import read_yaml, without_blanks
from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.hashing import stable_hash
from stagework.core.log import progress, say, say_skipped
from stagework.evaluation.stored_results import BASELINES, StoredResults, load_baselines
from stagework.evaluation.verdicts import TestedRun
from stagework.experiments.revision_results import locked_training, open_run
from stagework.experiments.revisions import WORKSPACE, commit_of, fetch, open_repository
from stagework.serving.card import CARD
from stagework.store.columns import Table, values_of

CODE = "code and files"
_FILES = [
    *(paths.BEST_MODEL / CARD, paths.LOCK, paths.PARAMS),
    *(paths.METRICS, paths.VALIDATION, paths.CURVES),
]
_AFTER_TRAINING = ("baseline", "blend", "evaluate")


@dataclass(frozen=True)
class Run:
    name: str
    tested: TestedRun
    recipe: dict[str, Any]  # its effective settings without the seed and the fold, and `CODE`
    written: dict[str, Any]  # the values in its `params.yaml`, under the recipe's keys
    card: dict[str, Any]
    valid: dict[str, Any]
    baseline_values: dict[str, dict[str, float]]
    baselines: dict[str, Table]  # their results for each example, which older runs lack
    curves: pd.DataFrame

    @property
    def seed(self) -> int:
        return self.tested.settings["seed"]

    @property
    def fold(self) -> int | None:
        return self.tested.settings["fold"]

    @property
    def test_set(self) -> int:
        """A hash of which examples were tested, and of their labels."""
        results, ids = self.tested.record.results, self.tested.record.examples["id"]
        columns = [ids, *(results[name] for name in ("example", "label") if name in results)]
        return stable_hash(*(values_of(column).tobytes() for column in columns))


def read_runs(revisions: Sequence[str], all_commits: bool) -> list[Run]:
    """Read the runs, and name each one that cannot be used."""
    with open_repository() as repository:
        _warn_of_unfinished(repository)
        found = _find(repository, revisions, all_commits)
    runs = []
    with progress("Reading", len(found)) as advance:
        for done, (name, revision) in enumerate(found.items(), 1):
            try:
                runs.append(_read(name, revision))
            except StageworkError as error:
                say_skipped(name, str(error))
            advance(done, name)
    return runs


def _warn_of_unfinished(repository: Repo) -> None:
    queue = repository.experiments.celery_queue
    # 'dvc exp run --run-all' exits with 0 whatever became of its runs.
    if failed := [entry.name for entry in queue.failed_stash.stash_revs.values()]:
        say(
            f"Warning: {len(failed)} queued run(s) failed, and are not counted: "
            f"{listing(failed, 10)}. 'dvc queue logs NAME' has the cause, and "
            "'dvc queue remove --failed' forgets them."
        )
    if waiting := len(queue.stash.stash_revs):
        say(f"{waiting} queued run(s) have not started. 'dvc exp run --run-all' runs them.")


def _find(repository: Repo, revisions: Sequence[str], all_commits: bool) -> dict[str, str]:
    """Map a name to each revision with results. A commit brings its experiments along."""
    named = revisions or [*sorted(repository.scm.list_branches()), "HEAD", WORKSPACE]
    commits = {name: commit_of(repository, name) for name in named if name != WORKSPACE}
    found, others = dict[str, str](), 0
    by_commit = repository.experiments.ls(all_commits=True)
    for base, entries in by_commit.items():
        if not (all_commits or base in commits.values()):
            others += len(entries)
            continue
        for name, commit in sorted(entries):
            found[f"{name}@{base[:7]}" if name in found else name] = commit
    if others and not revisions:
        say(f"Left out {others} experiment(s) of earlier commits. --all-commits includes them.")
    for name in named:
        revision = commits.get(name, WORKSPACE)
        if revision in found.values():
            continue
        if locked_training(repository, revision):
            found[name] = revision
        elif revisions and not by_commit.get(revision):
            say_skipped(name, "it has no results.")
    return found


def _read(name: str, revision: str) -> Run:
    tested = open_run(name, revision)
    record, task = tested.record, tested.settings["task"]
    with tempfile.TemporaryDirectory() as folder:
        root = fetch(
            revision, _FILES, Path(folder), optional=[paths.DETAILS / BASELINES], name=name
        )
        card, stages = read_json(root / _FILES[0]), read_yaml(root / paths.LOCK)["stages"]
        valid, test = (read_json(root / path)[task] for path in (paths.VALIDATION, paths.METRICS))
        params, curves = read_yaml(root / paths.PARAMS), pd.read_csv(root / paths.CURVES)
        everything = np.arange(len(record.examples))  # which puts all runs' rows in one order
        baselines = {
            baseline: StoredResults(results, record.examples).take(everything).results
            for baseline, results in load_baselines(root / paths.DETAILS).items()
        }
    recipe = {key: value for key, value in tested.settings.items() if key not in ("seed", "fold")}
    written = flattened(without_blanks(params))
    shared = {f"tasks.{task}.{key}": written[key] for key in written if key.startswith("train.")}
    return Run(
        name,
        replace(tested, record=record.take(everything)),
        recipe | {CODE: _inputs_hash(stages)},
        shared | written,
        card,
        valid,
        test.get("baseline", {}),
        baselines,
        curves,
    )


def _inputs_hash(stages: dict[str, Any]) -> str:
    """Hash the code and the files that the model came from. The rest follows from the settings."""
    made = {out["path"] for name in stages.keys() - {"library"} for out in stages[name]["outs"]}
    deps = (dep for name in stages.keys() - _AFTER_TRAINING for dep in stages[name].get("deps", []))
    inputs = {f"{dep['path']} {dep['md5']}" for dep in deps if dep["path"] not in made}
    return f"{stable_hash(*sorted(inputs)):016x}"[-6:]
