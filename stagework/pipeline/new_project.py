"""Making a git and DVC project for the user's own data, tasks and models."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stagework.config import registry
from stagework.core import paths
from stagework.core.errors import StageworkError, choices, listing
from stagework.core.log import say
from stagework.pipeline.commands import run_in
from stagework.pipeline.first_encoder import encoder_settings
from stagework.pipeline.first_labels import label_settings
from stagework.pipeline.overrides import parse_overrides, with_overrides
from stagework.pipeline.team_files import team_files
from stagework.pipeline.templates import dump_yaml, project_params, project_pipeline

_KEPT_FOLDERS = (
    *(paths.RAW, paths.PRETRAINED),
    *(paths.CUSTOM / kind for kind in ("tasks", "models", "additions", "datasets")),
)

_OF_OTHER_PROJECTS = (".git", ".dvc", ".dvcignore", "*.dvc", "dvc.yaml", "dvc.lock")


def make_project(
    folder: Path,
    task: str | None,
    data: str | None,
    encoder: str | None,
    settings: list[str],
    link: bool = False,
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
    if link and not source:
        raise StageworkError("--link needs --data with a file or a folder.")
    linked = set(copies) if link else set()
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
    for name, text in team_files(folder.resolve().name).items():
        if os.path.lexists(folder / name):
            say(f"Kept your {name}.")
        else:
            files[folder / name] = text
    files |= {
        path: "" for kept in _KEPT_FOLDERS if not (path := folder / kept / ".gitkeep").exists()
    }
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
    for copy, original in copies.items():
        _bring(original, copy, copy in linked)
    own_files = [source and data, isinstance(own, Path) and overrides["encoder"]]
    added = {folder.joinpath(*Path(name).parts[:3]) for name in own_files if name} - linked
    _start_version_control(folder, [*files, *linked], sorted(added))
    say(f"Made the project {folder}. Next: cd {folder} && dvc repro")


def _bring(original: Path, place: Path, as_links: bool) -> None:
    """A link is made for each file, since DVC does not look inside a linked folder."""
    bring = os.symlink if as_links else shutil.copyfile
    if original.is_dir():
        ignored = shutil.ignore_patterns(*_OF_OTHER_PROJECTS)
        shutil.copytree(original, place, ignore=ignored, copy_function=bring)
        for inner, _, _ in os.walk(place):  # DVC must be able to replace what was read-only
            os.chmod(inner, os.stat(inner).st_mode | stat.S_IWUSR)
    else:
        bring(original, place)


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


def _start_version_control(folder: Path, for_git: list[Path], for_dvc: list[Path]) -> None:
    is_new = not (folder / ".git").exists()
    if is_new:
        run_in(folder, "git", "init", "--quiet", "--initial-branch=main")
    if not (folder / ".dvc").exists():
        run_in(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        shutil.copyfile(paths.shipped(".dvc/config"), folder / ".dvc/config")
    for path in for_dvc:
        try:
            run_in(folder, sys.executable, "-m", "dvc", "add", "--", path.relative_to(folder))
        except StageworkError as error:  # such as for files that git tracks already
            say(f"DVC does not track {path}, so queued runs and clones may lack it. {error}")
        notes = (path.with_name(f"{path.name}.dvc"), path.with_name(".gitignore"))
        for_git += filter(Path.exists, notes)
    names = [".dvc/config", *(str(path.relative_to(folder)) for path in for_git)]
    # Forced, since data/raw is ignored.
    run_in(folder, "git", "--literal-pathspecs", "add", "--force", "--", *names)
    with suppress(StageworkError):  # git may not know the user's name
        if is_new:
            run_in(folder, "git", "commit", "-qm", "Start a stagework project")
            return
    say("Commit the new files: 'dvc exp run' needs a commit to start from.")
