"""Track a stage's inputs while it runs.

DVC records a stage's inputs after the stage ends. An edit in between would store the old
inputs' outputs under the new inputs in the run cache.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.hashing import file_digest
from stagework.project.locks import code_files

_ABSENT = object()
_IGNORED = {"__pycache__", ".DS_Store"}  # as in .dvcignore


def outputs_of(definition: dict[str, Any]) -> list[Path]:
    """List all that a stage in `dvc.yaml` writes, which DVC deletes before the stage runs."""
    outs = (out for kind in ("outs", "metrics", "plots") for out in definition.get(kind, []))
    return [Path(out if isinstance(out, str) else next(iter(out))) for out in outs]


class StageInputs:
    """A snapshot of the files and params that `dvc.yaml` declares for a stage."""

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.params = read_yaml(paths.PARAMS)
        self._task = str(self.params.get("task"))
        self.stages = read_yaml(paths.PIPELINE)["stages"]
        definition = self.stages[stage]
        self.deps = [Path(self._fill(dep)) for dep in definition.get("deps", [])]
        self.keys = self._keys(definition)
        self.code = code_files(stage, self._task)
        self._at_start = self._snapshot(self.params)

    def _fill(self, text: str) -> str:
        return text.replace("${task}", self._task)

    def value(self, key: str) -> Any:
        """Return what `params.yaml` has for a dotted key, or None."""
        found = _look_up(self.params, self._fill(key))
        return None if found is _ABSENT else found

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
        files = {str(path): _signature(path) for path in (*self.files(), *self.code)}
        return files | {
            f"{key} in {paths.PARAMS}": repr(_look_up(params, key)) for key in self.keys
        }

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
