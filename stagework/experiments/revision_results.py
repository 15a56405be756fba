"""Load a revision's test results, and find the runs that differ from it only in the seed."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvc.repo import Repo
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stagework.config import registry
from stagework.config.settings import flattened
from stagework.config.stored import as_asked, stored_sections, with_stored_custom
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import stable_hash
from stagework.evaluation.stored_results import StoredResults
from stagework.evaluation.verdicts import TestedRun, tested_run
from stagework.experiments.revisions import WORKSPACE, commit_of, fetch, open_repository
from stagework.experiments.staleness import check_current
from stagework.serving.saved import make_learner
from stagework.store.migrations import migrate_settings
from stagework.store.normaliser import Normaliser

_FILES = [
    *(paths.DETAILS / name for name in ("results.h5", "examples.h5")),
    *(paths.BEST_MODEL / name for name in ("normaliser.json", "normaliser.safetensors")),
]


def open_run(name: str, revision: str | None = None) -> TestedRun:
    with tempfile.TemporaryDirectory() as folder:
        root = fetch(revision or name, _FILES, Path(folder), name=name)
        record = StoredResults.load(root / paths.DETAILS)
        normaliser = Normaliser.load(root / paths.BEST_MODEL)
    check_current(name, revision)
    stored = migrate_settings(record.examples.meta, normaliser.facts)
    task = stored["task"]
    sections = stored_sections(stored, origin := f"the settings of {name}")
    additions = registry.addition_files(sections.train.additions)
    sections = with_stored_custom(sections, stored, additions, origin)
    # Fill in the keys that an earlier release lacked, or they would show as differences.
    parts = stored["tasks"][task]
    effective = {part: getattr(sections, part).model_dump(mode="json") for part in parts}
    settings = as_asked(record.examples.meta | {"settings": stored})
    for key, value in flattened({"tasks": {task: effective}}).items():
        settings.setdefault(key, value)
    return tested_run(
        name, record, make_learner(task, sections, normaliser, stored["headline"]), settings
    )


class RevisionRuns:
    """The run that was named, and those that differ from it only in the seed."""

    def __init__(self, name: str) -> None:
        self.name, self.runs = name, [open_run(name)]
        with open_repository() as repository:
            self._training = locked_training(repository, name)
        self._settings = _without_seed(self.runs[0].settings)
        self._input_hashes = self._inputs(self._training)
        self.recipe = stable_hash(repr(sorted(self._settings.items())), *self._input_hashes)

    @property
    def seeds(self) -> list[int]:
        return [run.settings["seed"] for run in self.runs]

    def experiment_name(self, seed: int) -> str:
        return f"seed-{seed}-{self.recipe % 16**8:08x}"

    def find_seeds(self) -> None:
        """Add the runs with other seeds, from all experiments, branch heads and the workspace."""
        with open_repository() as repository:
            stages = [
                (entry, locked_training(repository, entry[1])) for entry in _revisions(repository)
            ]
        for (name, revision), training in stages:
            seed = _locked_params(training).get("seed") or 0
            if seed in self.seeds or not self._is_alike(training):
                continue
            with suppress(StageworkError):  # such as one whose results are no longer in the cache
                run = open_run(name, revision)
                if _without_seed(run.settings) == self._settings and run.settings["seed"] == seed:
                    self.runs.append(run)

    def _is_alike(self, training: dict[str, Any]) -> bool:
        """Check quickly, from `dvc.lock` alone, whether a run may match. Empty keys match all."""
        ours, theirs = _without_seed(_locked_params(self._training)), _locked_params(training)
        differs = any(
            None not in (value, theirs.get(key)) and value != theirs[key]
            for key, value in ours.items()
        )
        return bool(training) and self._inputs(training) == self._input_hashes and not differs

    def _inputs(self, training: dict[str, Any]) -> list[str]:
        """The hashes of the chunks, the code and the other files that a model was trained with."""
        starts = (key for key in self._settings if key.endswith((".init_from", ".continue_from")))
        unused = None if any(map(self._settings.get, starts)) else paths.PRETRAINED.as_posix()
        deps = (dep for dep in training.get("deps", []) if dep["path"] != unused)
        return sorted(f"{dep['path']} {dep.get('md5')}" for dep in deps)


def _without_seed(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "seed"}


def _locked_params(training: dict[str, Any]) -> dict[str, Any]:
    return flattened(training.get("params", {}).get(paths.PARAMS.name, {}))


def locked_training(repository: Repo, revision: str) -> dict[str, Any]:
    """The `train` stage in the revision's `dvc.lock`. It is empty if there is none."""
    path = Path(repository.root_dir, paths.LOCK)
    with suppress(OSError, KeyError, TypeError, YAMLError):
        if revision == WORKSPACE:
            text = path.read_bytes()
        else:
            files = repository.scm.get_fs(commit_of(repository, revision))
            text = files.cat_file(path.relative_to(repository.scm.root_dir).as_posix())
        return YAML(typ="safe").load(text)["stages"]["train"]
    return {}


def _revisions(repository: Repo) -> Iterator[tuple[str, str]]:
    by_commit = repository.experiments.ls(all_commits=True)
    yield from sorted(entry for entries in by_commit.values() for entry in entries if entry[1])
    for name in ("HEAD", *sorted(repository.scm.list_branches()), WORKSPACE):
        yield name, name
