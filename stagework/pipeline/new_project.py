"""Making a git and DVC project for the user's own data, tasks and models."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from stagework.config import registry
from stagework.core import paths
from stagework.core.errors import StageworkError, choices, listing
from stagework.core.log import say
from stagework.pipeline.first_encoder import encoder_settings
from stagework.pipeline.first_labels import label_settings
from stagework.pipeline.overrides import parse_overrides, with_overrides
from stagework.pipeline.templates import dump_yaml, project_params, project_pipeline

_KEPT_FOLDERS = (paths.RAW, paths.PRETRAINED, paths.CUSTOM / "tasks", paths.CUSTOM / "models")

_OF_OTHER_PROJECTS = (".git", ".dvc", ".dvcignore", "*.dvc", "dvc.yaml", "dvc.lock")


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StageworkError(f"'{' '.join(command)}' failed in {folder}: {done.stderr.strip()}")


def make_project(
    folder: Path, task: str | None, data: str | None, encoder: str | None, settings: list[str]
) -> None:
    overrides = parse_overrides(settings)
    if "encoder" in overrides:
        overrides["encoder"] = overrides["encoder"] or "none"
    task, data, encoder = (
        str(overrides.pop(key, None) or given or "") or None
        for key, given in (("task", task), ("data", data), ("encoder", encoder))
    )
    if task and task not in registry.task_names():
        raise StageworkError(f"there is no task '{task}'. {choices(task, registry.task_names())}")
    copies: dict[Path, Path] = {}  # by their places in the project
    source = Path(data).expanduser().resolve() if data and _exists(data) else None
    if source:
        data = _place("--data", source, folder, paths.RAW, copies)
    elif data and data not in (
        names := ["toy", *registry.task_part(task or "orchestration", "Reader").named_sets]
    ):
        raise StageworkError(f"--data: {data} is no file, folder or set. {choices(data, names)}")
    # DVC would delete what stood in the place of a lock.
    written = (paths.PIPELINE, paths.PARAMS, paths.LIBRARY, paths.STAGE_LOCKS, paths.ENCODER_LOCK)
    _refuse_taken(folder / path for path in written)

    params = project_params(task, data)
    with registry.custom_code_in(folder):
        if source:
            overrides = label_settings(params, overrides, source) | overrides
        overrides = encoder_settings(params, overrides, encoder, source) | overrides
    if isinstance(own := overrides.get("encoder"), Path):
        overrides["encoder"] = _place("--encoder", own, folder, paths.PRETRAINED, copies)
    _refuse_taken(copies)
    files = {
        folder / paths.PIPELINE: dump_yaml(project_pipeline()),
        folder / paths.PARAMS: with_overrides(params, overrides),
    }
    for name in (".gitignore", ".dvcignore"):
        if (folder / name).exists():
            say(f"Kept your {name}. Compare it with {paths.shipped(name)}.")
        else:
            files[folder / name] = paths.shipped(name).read_text("utf-8")
    files |= {
        path: "" for kept in _KEPT_FOLDERS if not (path := folder / kept / ".gitkeep").exists()
    }
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
    for copy, original in copies.items():
        if original.is_dir():
            shutil.copytree(original, copy, ignore=shutil.ignore_patterns(*_OF_OTHER_PROJECTS))
        else:
            shutil.copyfile(original, copy)
    _start_version_control(folder, [str(path.relative_to(folder)) for path in files])
    say(f"Made the project {folder}. Next: cd {folder} && dvc repro")


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _refuse_taken(places: Iterable[Path]) -> None:
    if taken := list(filter(os.path.lexists, places)):
        raise StageworkError(f"init overwrites nothing, and this exists: {listing(taken)}.")


def _place(flag: str, source: Path, folder: Path, within: Path, copies: dict[Path, Path]) -> str:
    """The source's path in the project. If it is not there yet, it is added to `copies`."""
    root = folder.resolve()
    if source.is_relative_to(root / within):
        return source.relative_to(root).as_posix()
    if root.is_relative_to(source):
        raise StageworkError(
            f"{flag}: {source} holds the project's own folder. Choose a folder beside it."
        )
    copies[folder / within / source.name] = source
    return (within / source.name).as_posix()


def _start_version_control(folder: Path, files: list[str]) -> None:
    is_new = not (folder / ".git").exists()
    if is_new:
        _run(folder, "git", "init", "--quiet", "--initial-branch=main")
    if not (folder / ".dvc").exists():
        _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        shutil.copyfile(paths.shipped(".dvc/config"), folder / ".dvc/config")
    if is_new:
        _run(folder, "git", "add", "--force", ".dvc/config", *files)
        if not subprocess.run(
            ["git", "commit", "-qm", "Start a stagework project"],
            cwd=folder,
            capture_output=True,
            check=False,
        ).returncode:
            return
    say("Commit the new files: 'dvc exp run' needs a commit to start from.")
