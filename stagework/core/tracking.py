"""Refuse a path whose changes DVC would not notice."""

import os
import re
import shlex
from pathlib import Path

from stagework.core import paths
from stagework.core.errors import StageworkError


def tracked_path(given: str, key: str, within: Path = paths.RAW) -> Path:
    """Check that the path exists, and that DVC will notice when its content changes."""
    path = Path(os.path.relpath(Path(given).expanduser()))
    if not path.exists():
        hint = ""
        if Path(os.environ.get("DVC_ROOT", "."), path).exists():
            add = shlex.join(["dvc", "add", str(path)])
            hint = f" Git-ignored files reach --temp and --queue runs only after: {add}"
        raise StageworkError(f"{key}: {given} does not exist.{hint or f' Put it under {within}/.'}")
    if not path.is_relative_to(within):
        target = within / path.resolve().name
        raise StageworkError(
            f"{key}: {given} is outside {within}/, so DVC would not notice changes to it. "
            f"Link it with: {_link_command(path, target)}, then use {target}."
        )
    inner = (Path(folder, name) for folder, names, _ in os.walk(path) for name in names)
    for folder in (path, *path.parents, *inner):
        if folder.is_relative_to(within) and (cause := _hiding_from_dvc(folder)):
            raise StageworkError(
                f"{key}: because of {cause}, DVC would not notice changes in {folder}. "
                "Move that away, and run again."
            )
        if folder.is_symlink() and folder.is_dir() and folder.parent.is_relative_to(within):
            raise StageworkError(
                f"{key}: {folder} is a link to a folder, and DVC does not look inside those. "
                f"Link the files instead: rm {shlex.quote(str(folder))} && "
                + _link_command(folder, folder)
            )
    return path


def _hiding_from_dvc(folder: Path) -> Path | None:
    """Find a `.dvc` folder or a `.dvcignore` that keeps DVC from looking into this folder."""
    if (folder / ".dvc").is_dir():
        return folder / ".dvc"
    ignore = folder / ".dvcignore"
    return ignore if ignore.is_file() and re.search(rb"(?m)^[^#\s]", ignore.read_bytes()) else None


def _link_command(path: Path, target: Path) -> str:
    return shlex.join(["cp", "-Rs", str(path.resolve()), str(target)])
