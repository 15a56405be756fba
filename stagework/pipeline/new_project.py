"""Making a git and DVC project for the user's own data, tasks and models."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from stagework.config import registry
from stagework.core import paths
from stagework.core.errors import StageworkError, choices, listing
from stagework.core.log import say
from stagework.pipeline.templates import dump_yaml, project_params, project_pipeline

_KEPT_FOLDERS = (paths.RAW, paths.PRETRAINED, paths.CUSTOM / "tasks", paths.CUSTOM / "models")


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StageworkError(f"'{' '.join(command)}' failed in {folder}: {done.stderr.strip()}")


def make_project(folder: Path, task: str | None, data: str | None) -> None:
    if task and task not in registry.task_names():
        raise StageworkError(f"there is no task '{task}'. {choices(task, registry.task_names())}")
    source = (
        Path(data).expanduser().resolve()
        if data and os.path.exists(os.path.expanduser(data))
        else None
    )
    root, copy = folder.resolve(), None
    if source and source.is_relative_to(root / paths.RAW):
        data = source.relative_to(root).as_posix()
    elif source and root.is_relative_to(source):
        raise StageworkError(
            f"--data: {data} holds the project's own folder. Choose a folder beside it."
        )
    elif source:
        data = (paths.RAW / source.name).as_posix()
        copy = folder / data
    elif data and data not in (
        names := ["toy", *registry.task_part(task or "orchestration", "Reader").named_sets]
    ):
        raise StageworkError(f"--data: {data} is no file, folder or set. {choices(data, names)}")

    files = {
        folder / paths.PIPELINE: dump_yaml(project_pipeline()),
        folder / paths.PARAMS: project_params(task, data),
    }
    outputs = (folder / paths.LIBRARY, folder / paths.STAGE_LOCKS)  # which DVC would delete
    if taken := [path for path in (*files, *outputs, copy) if path and os.path.lexists(path)]:
        raise StageworkError(f"init overwrites nothing, and this exists: {listing(taken)}.")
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
    if source and copy:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
    _start_version_control(folder, [str(path.relative_to(folder)) for path in files])
    say(f"Made the project {folder}. Next: cd {folder} && dvc repro")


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
