"""Bringing a project's pipeline files up to date, without losing the user's edits."""

import difflib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from stagework.config.params import read_yaml
from stagework.config.settings import check_params
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import write_atomically
from stagework.core.log import say
from stagework.pipeline.guards import outputs_of
from stagework.pipeline.merging import merge
from stagework.pipeline.templates import (
    dump_yaml,
    missing_sections,
    project_pipeline,
    round_trip_yaml,
    task_section,
)

# The `dvc.yaml` that each release's `init` wrote. It tells the user's edits from ours.
_RELEASED = Path(__file__).with_name("released")


def upgrade(dry_run: bool) -> None:
    pipeline, conflicts = _upgraded_pipeline()
    texts = {paths.PIPELINE: pipeline, paths.PARAMS: _upgraded_params()}
    changes = {path: text for path, text in texts.items() if text is not None}
    for path, text in changes.items():
        lines = (_read_text(path).splitlines(), text.splitlines())
        say("\n".join(difflib.unified_diff(*lines, str(path), f"{path} (upgraded)", lineterm="")))
    for conflict in conflicts:
        say(f"Kept your edit in {paths.PIPELINE}. {conflict}")
    if not changes:
        say("There is nothing to change." if conflicts else "The project is up to date.")
    elif dry_run:
        say("Nothing was changed. Run 'stagework upgrade' to apply this.")
    else:
        _write(changes)


def _write(changes: dict[Path, str]) -> None:
    paths.scratch().mkdir(exist_ok=True)
    backup = Path(tempfile.mkdtemp(prefix="before-upgrade-", dir=paths.scratch()))
    for path, text in changes.items():
        shutil.copyfile(path, backup / path.name)
        write_atomically(path, text.encode())
    say(
        f"Upgraded {listing(changes)}, and kept the earlier version in {backup}. "
        "Run 'dvc repro', and commit."
    )


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def _upgraded_pipeline() -> tuple[str | None, list[str]]:
    """The new text, or None if it would be the same, and the edits that conflict with it."""
    written, new = read_yaml(paths.PIPELINE), project_pipeline()
    if "-m stagework.stages" not in str(written.get("stages")):
        raise StageworkError(
            f"{paths.PIPELINE} was not made by 'stagework init', so there is nothing to upgrade. "
            "A clone of stagework itself is brought up to date with git."
        )
    known = [new, *map(read_yaml, sorted(_RELEASED.glob("*.yaml"), reverse=True))]
    base = min(known, key=lambda template: len(_leaves(template) ^ _leaves(written)))
    yaml = round_trip_yaml()
    users = yaml.load(paths.PIPELINE.read_bytes())
    before = _leaves(users)
    conflicts = merge(base, users, new)
    if taken := sorted(filter(os.path.lexists, _outputs(users) - _outputs(written))):
        raise StageworkError(
            f"the new pipeline writes {listing(taken)}, and DVC would delete what is there now. "
            "Move that away, and upgrade again."
        )
    return None if _leaves(users) == before else dump_yaml(users, yaml), conflicts


def _outputs(pipeline: dict[str, Any]) -> set[Path]:
    return {path for stage in pipeline["stages"].values() for path in outputs_of(stage)}


def _leaves(value: Any, place: str = "") -> set[str]:
    """Each scalar with the keys that lead to it."""
    if isinstance(value, dict):
        return set().union(*(_leaves(item, f"{place}{key}.") for key, item in value.items()))
    if isinstance(value, list):
        return set().union(*(_leaves(item, place) for item in value))
    return {f"{place}{value}"}


def _upgraded_params() -> str | None:
    """Add an empty `encoder`, and the chosen task's sections. Return None if nothing is lacking."""
    written = read_yaml(paths.PARAMS)
    task, _ = check_params(written)
    missing = missing_sections(written, task)
    if not missing and "encoder" in written:
        return None
    yaml = round_trip_yaml()
    params = yaml.load(paths.PARAMS.read_bytes())
    if "encoder" not in params:  # so that `-S encoder=` needs no +
        params.insert(list(params).index("model") if "model" in params else 0, "encoder", None)
    tasks = params["tasks"] = params.get("tasks") or {}
    if tasks.get(task):
        for position, name in enumerate(missing):  # first, since a comment may follow the last
            tasks[task].insert(position, name, {})
    else:
        tasks[task] = yaml.load(f"tasks:\n{task_section(task)}")["tasks"][task]
    return dump_yaml(params, yaml)
