"""`stagework upgrade`: update a project of any earlier release."""

import difflib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.overrides import dump_yaml, overridden, round_trip_yaml
from stagework.config.params import read_yaml, retired_keys
from stagework.config.settings import check_params, parse_settings
from stagework.core import paths
from stagework.core.commands import run_in
from stagework.core.errors import StageworkError, listing
from stagework.core.files import write_atomically
from stagework.core.log import say
from stagework.project.guards import is_outdated
from stagework.project.stage_inputs import outputs_of
from stagework.project.templates import (
    PROJECT_COMMAND,
    missing_sections,
    project_pipeline,
    task_section,
    with_ignore_rules,
)
from stagework.store.migrations import migrate_task_source

_RETIRED_LOCK = Path("library.lock")


def upgrade(dry_run: bool) -> None:
    stages = read_yaml(paths.PIPELINE).get("stages") or {}
    if not any(map(_is_ours, stages.values())):
        raise StageworkError(
            f"{paths.PIPELINE} was not made by 'stagework init', so there is nothing to upgrade. "
            "Update a clone of stagework itself with git."
        )
    is_old = is_outdated(stages)
    contents = {paths.PIPELINE: _upgraded_pipeline(stages), paths.PARAMS: _upgraded_params(is_old)}
    if is_old:
        contents[Path(".gitignore")] = os.fsencode(with_ignore_rules(Path(".gitignore")))
        for path in registry.custom("tasks").values():
            contents[path] = migrate_task_source(path.read_bytes())
    changes = {path: new for path, new in contents.items() if new != _read(path)}
    for path, new in changes.items():
        lines = (
            content.decode("utf-8-sig", "replace").splitlines() for content in (_read(path), new)
        )
        diff = difflib.unified_diff(next(lines), next(lines), str(path), "upgraded", lineterm="")
        say("\n".join(diff))
    if not changes:
        say("The project is up to date.")
    elif dry_run:
        say("Nothing was changed. Run 'stagework upgrade' to apply this.")
    else:
        _write(changes, is_old)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _write(changes: dict[Path, bytes], is_old: bool) -> None:
    backup = Path(tempfile.mkdtemp(prefix="before-upgrade-", dir=paths.make_scratch()))
    for path in filter(Path.exists, changes):
        write_atomically(backup / path, path.read_bytes())
    if is_old and any((folder / ".git").exists() for folder in (Path(), *Path.cwd().parents)):
        # Plots can show the user's data, so DVC keeps them now. It refuses what git tracks.
        untracked = (paths.PLOTS, _RETIRED_LOCK)
        run_in(Path(), "git", "rm", "-rqf", "--cached", "--ignore-unmatch", "--", *untracked)
    if is_old and _RETIRED_LOCK.exists():
        shutil.move(_RETIRED_LOCK, backup)
    # The pipeline goes last, since it marks the project as upgraded.
    for path, new in reversed(changes.items()):
        write_atomically(path, new)
    say(
        f"Upgraded {listing(changes)}. The earlier versions are in {os.path.relpath(backup)}. "
        "Run 'dvc repro', and commit."
    )


def _is_ours(stage: Any) -> bool:
    return isinstance(stage, dict) and PROJECT_COMMAND in str(stage.get("cmd"))


def _upgraded_pipeline(stages: dict[str, Any]) -> bytes:
    """Replace stagework's stages in `dvc.yaml`, and keep everything else in the file."""
    ours = project_pipeline()["stages"]
    if not is_outdated(stages):
        return _read(paths.PIPELINE)
    if clashes := [name for name in ours if name in stages and not _is_ours(stages[name])]:
        raise StageworkError(
            f"the new pipeline has a stage {clashes[0]}, and so do you. Rename yours in "
            f"{paths.PIPELINE}, and upgrade again."
        )
    before = {path for stage in filter(_is_ours, stages.values()) for path in outputs_of(stage)}
    added = {path for stage in ours.values() for path in outputs_of(stage)} - before
    if taken := sorted(filter(os.path.lexists, added)):
        raise StageworkError(
            f"the new pipeline writes {listing(taken)}, and DVC would delete what is there now. "
            "Move that away, and upgrade again."
        )
    yaml = round_trip_yaml()
    pipeline = yaml.load(paths.PIPELINE.read_bytes())
    for name in [name for name in stages if _is_ours(stages[name]) and name not in ours]:
        del pipeline["stages"][name]
    for name, stage in reversed(ours.items()):  # DVC runs independent stages in the file's order
        pipeline["stages"][name] = stage
        pipeline["stages"].move_to_end(name, last=False)
    return dump_yaml(pipeline, yaml).encode()


def _upgraded_params(is_old: bool) -> bytes:
    """Remove retired keys from `params.yaml`, and add the keys that the stages track."""
    written = read_yaml(paths.PARAMS)
    yaml = round_trip_yaml()
    params = yaml.load(paths.PARAMS.read_bytes())
    for *sections, name in retired_keys(written):
        place = params
        for section in sections:
            place = place[section]
        del place[name]
    for key, following in (("encoder", "model"), ("effort", "lr"), ("headline", "fold")):
        if key not in params:
            params.insert(list(params).index(following) if following in params else 0, key, None)
    if "custom" not in params:
        params.insert(list(params).index("tasks") if "tasks" in params else 0, "custom", {})
    task = str(params.get("task"))
    tasks = params["tasks"] = params.get("tasks") or {}
    if tasks.get(task):
        # Insert at the top, since a comment may follow the last key.
        for position, name in enumerate(missing_sections(written, task)):
            tasks[task].insert(position, name, {})
    elif task in registry.task_names():
        tasks[task] = yaml.load(f"tasks:\n{task_section(task)}")["tasks"][task]
    upgraded = overridden(dump_yaml(params, yaml), {})
    with registry.custom_code_in(
        Path(), source=lambda path: migrate_task_source(path.read_bytes())
    ):
        check_params(upgraded)
        if is_old and not params["encoder"] and parse_settings(upgraded).encoder:
            params["encoder"] = upgraded["encoder"] = "none"  # what an empty one used to mean
    return _read(paths.PARAMS) if upgraded == written else dump_yaml(params, yaml).encode()
