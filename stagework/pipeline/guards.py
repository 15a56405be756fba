"""The checks around every stage: its settings before it runs, and its inputs afterwards.

DVC records a stage's inputs after the stage ends. An edit in between would file the old
inputs' outputs under the new inputs in the run cache.
"""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError, explained, listing
from stagework.core.hashing import file_digest
from stagework.core.orphans import stop_when_orphaned

# In a project's dvc.yaml. Raise it when a release changes the pipeline, so that `upgrade` is run.
PIPELINE_MARK = {"stagework_pipeline": 3}
_ABSENT = object()
_IGNORED = {"__pycache__", ".DS_Store"}  # as in .dvcignore


def run_stage(stage: str, package: str) -> None:
    if "DVC_STAGE" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        stop_when_orphaned()
    with explained():
        if is_outdated(read_yaml(paths.PIPELINE)["stages"]):
            raise StageworkError("this project is of an earlier release. Run 'stagework upgrade'.")
        inputs = StageInputs(stage)
        check_settings(inputs)
        importlib.import_module(f"{package}.{stage}").run(inputs)
        inputs.check_unchanged()


def is_outdated(stages: dict[str, Any]) -> bool:
    """Only a project that `init` made has the stage `library`."""
    return "library" in stages and stages["library"].get("meta") != PIPELINE_MARK


def check_settings(inputs: "StageInputs") -> None:
    """Check all settings, so that a mistake in a later stage's costs no time.

    The check can stop a stage but cannot change its outputs. So the schemas that it imports are
    no dependencies of the stage, which parses its own settings for itself.
    """
    from stagework.config.registry import custom, custom_files
    from stagework.config.settings import check_params

    # These two stages track the other tasks' keys too, so they are the ones to check them.
    task, model = check_params(inputs.params, every_task=inputs.stage in ("ingest", "evaluate"))
    if inputs.stage not in ("library", "split", "pin", "embed"):
        uses_model = inputs.stage in ("train", "evaluate")
        inputs.check_declared(custom_files(task, model if uses_model else None))
    if "library" not in inputs.stages:  # whose locks track these files
        sets = [
            path for name, path in custom("datasets").items() if name == inputs.params.get("data")
        ]
        inputs.check_declared([*sets, *custom("additions").values()])


def outputs_of(definition: dict[str, Any]) -> list[Path]:
    """All that a stage in `dvc.yaml` writes, and so what DVC deletes before it runs."""
    outs = (out for kind in ("outs", "metrics", "plots") for out in definition.get(kind, []))
    return [Path(out if isinstance(out, str) else next(iter(out))) for out in outs]


class StageInputs:
    """What `dvc.yaml` declares for a stage, as it was when the stage started."""

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.params = read_yaml(paths.PARAMS)
        self._task = str(self.params.get("task"))
        self.stages = read_yaml(paths.PIPELINE)["stages"]
        definition = self.stages[stage]
        self.deps = [Path(self._fill(dep)) for dep in definition.get("deps", [])]
        self.keys = self._keys(definition)
        self._at_start = self._snapshot(self.params)

    def _fill(self, text: str) -> str:
        return text.replace("${task}", self._task)

    def _keys(self, definition: dict[str, Any]) -> list[str]:
        entries = definition.get("params", [])
        if any(isinstance(entry, dict) for entry in entries):  # the whole file
            return [str(key) for key in self.params]
        return [self._fill(entry) for entry in entries]

    def files(self) -> Iterator[Path]:
        for dep in self.deps:
            if dep.is_file():
                yield dep
            for folder, subfolders, names in os.walk(dep):
                subfolders[:] = sorted(set(subfolders) - _IGNORED)
                yield from (Path(folder, name) for name in sorted(set(names) - _IGNORED))

    def _snapshot(self, params: dict[str, Any]) -> dict[str, object]:
        files = {str(path): _signature(path) for path in self.files()}
        return files | {
            f"{key} in {paths.PARAMS}": repr(_look_up(params, key)) for key in self.keys
        }

    def check_declared(self, files: list[Path]) -> None:
        for path in files:
            if not any(path.is_relative_to(dep) for dep in self.deps):
                raise StageworkError(
                    f"{paths.PIPELINE} does not track {path}. Your own code belongs in "
                    "a project made by 'stagework init'."
                )

    def check_unchanged(self) -> None:
        before, now = self._at_start, self._snapshot(read_yaml(paths.PARAMS))
        changed = sorted(name for name in before | now if before.get(name) != now.get(name))
        if changed:
            raise StageworkError(
                f"{listing(changed, 5)} changed while '{self.stage}' ran, so its outputs would be "
                "cached under the wrong inputs. Run it again. To edit during a run, start it with "
                "'dvc exp run --temp'."
            )


def _signature(path: Path) -> object:
    try:
        if path.suffix == ".py":
            return file_digest(path)
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _look_up(params: Any, key: str) -> object:
    for part in key.split("."):
        params = params.get(part, _ABSENT) if isinstance(params, dict) else _ABSENT
    return params
