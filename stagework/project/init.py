"""`stagework init`: make a git and DVC project for the user's data, tasks and models."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from stagework.config import registry
from stagework.config.data import DataSections
from stagework.config.overrides import overridden, parse_overrides, with_overrides
from stagework.config.settings import parse_settings
from stagework.core import paths
from stagework.core.commands import run_in
from stagework.core.errors import StageworkError, choices, listing
from stagework.core.files import copy_tree, write_atomically
from stagework.core.log import say
from stagework.pretrained.description import check_input
from stagework.pretrained.hub import Unreachable, check_weights, pin_on_hub
from stagework.project.infer_task import infer_task, table_inputs
from stagework.project.stage_inputs import outputs_of
from stagework.project.team_files import STARTER, team_files
from stagework.project.templates import project_params, project_pipeline, with_ignore_rules
from stagework.sources.files import open_source
from stagework.sources.tables.read import ENDINGS

_KEPT_FOLDERS = (
    *(paths.RAW, paths.PRETRAINED),
    *(paths.CUSTOM / kind for kind in ("tasks", "models", "additions", "datasets")),
)

_USER_FOLDERS = (paths.RAW.parts, paths.PRETRAINED.parts)
_OF_OTHER_PROJECTS = (".git", ".dvc", ".dvcignore", "*.dvc", "dvc.yaml", "dvc.lock")


def make_project(
    folder: Path,
    task: str | None,
    data: str | None,
    encoder: str | None,
    settings: list[str],
    link: bool = False,
    new_task: str | None = None,
) -> None:
    if not new_task:
        _make_project(folder, task, data, encoder, settings, link, [])
        return
    if task or new_task in registry.BUILT_IN["tasks"]:
        raise StageworkError(f"--new-task names a task of your own, and not '{task or new_task}'.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", new_task) or new_task in ("null", "true", "false"):
        raise StageworkError("--new-task: use lower-case letters, digits and _, as in my_task.")
    _refuse_taken([path := folder / paths.CUSTOM / "tasks" / f"{new_task}.py"])
    with _undone_on_failure([path]), registry.custom_code_in(folder):
        write_atomically(path, (STARTER / "task.py.txt").read_bytes())
        _make_project(folder, new_task, data or "toy", encoder, settings, link, [path])
    say(f"Your task is {path}." + " Make its Reader read your files first." * bool(data))


def _make_project(
    folder: Path,
    task: str | None,
    data: str | None,
    encoder: str | None,
    settings: list[str],
    link: bool,
    code: list[Path],
) -> None:
    overrides = parse_overrides(settings)
    task, data, encoder = (
        str(overrides.pop(key, None) or given or "") or None
        for key, given in (("task", task), ("data", data), ("encoder", encoder))
    )
    of_settings = {key.split(".")[1] for key in overrides if key.startswith("tasks.")}
    task = task or (of_settings.pop() if len(of_settings) == 1 else None)
    if task and task not in registry.task_names():
        raise StageworkError(f"there is no task '{task}'. {choices(task, registry.task_names())}")
    copies: dict[Path, Path] = {}  # by their places in the project
    source = Path(data).expanduser().resolve() if data and _exists(data) else None
    if source:
        data = _place("--data", source, folder, paths.RAW, copies)
    elif data and data != "toy":
        task = _task_of_set(data, task)
    if link and not source:
        raise StageworkError("--link needs --data with a file or a folder.")
    linked = set(copies) if link else set()
    pipeline = project_pipeline()
    _refuse_taken(folder / path for path in (paths.PIPELINE, paths.PARAMS, paths.LOCK))
    outputs = (folder / path for stage in pipeline["stages"].values() for path in outputs_of(stage))
    if taken := list(filter(_holds_anything, outputs)):
        raise StageworkError(
            f"the pipeline writes {listing(taken)}, and DVC would delete what is there now. Move "
            "that away, or choose another folder."
        )

    if source and not task:
        with closing(open_source(source)) as files_given:
            task = infer_task(files_given)
        say(f"The data suits the task '{task}'. --task chooses another.")
    params = project_params(task, data)
    with registry.custom_code_in(folder):
        checked = parse_settings(overridden(params, {**overrides, "encoder": encoder}), "init")
    if encoder:
        is_none = encoder.lower() == "none"
        given = "none" if is_none else _checked_encoder(encoder, checked.sections.encoder_kind)
        if isinstance(given, Path):
            given = _place("--encoder", given, folder, paths.PRETRAINED, copies)
        overrides["encoder"] = given
    _refuse_taken(copies)

    files = {
        folder / paths.PIPELINE: paths.shipped("dvc.yaml").read_text("utf-8"),
        folder / paths.PARAMS: with_overrides(params, overrides),
        folder / ".gitignore": with_ignore_rules(folder / ".gitignore", _originals(copies, folder)),
        folder / ".dvcignore": with_ignore_rules(folder / ".dvcignore"),
    }
    for name, text in team_files(folder.resolve().name).items():
        if os.path.lexists(folder / name):
            say(f"Kept your {name}.")
        else:
            files[folder / name] = text
    files |= {
        path: "" for kept in _KEPT_FOLDERS if not (path := folder / kept / ".gitkeep").exists()
    }
    user_files = (Path(name) for name in (data, overrides.get("encoder")) if name)
    inside = (path for path in user_files if path.parent.parts[:2] in _USER_FOLDERS)
    added = sorted({folder.joinpath(*path.parts[:3]) for path in inside} - linked)
    dvc_files = (
        path.with_name(name) for path in added for name in (f"{path.name}.dvc", ".gitignore")
    )
    with _undone_on_failure([*files, *copies, *dvc_files, folder / ".git", folder / ".dvc"]):
        for path, content in files.items():
            write_atomically(path, os.fsencode(content))
        for copy, original in copies.items():
            # A link is made for each file, since DVC does not look inside a linked folder.
            bring = os.symlink if copy in linked else shutil.copyfile
            copy_tree(original, copy, bring, _OF_OTHER_PROJECTS)
        _start_version_control(folder, [*files, *linked, *code], added)
    if source and checked.sections.input_kind in ("text", "image", "audio"):
        _suggest_table(source, checked.task, checked.sections, folder)
    if checked.encoder and not encoder and checked.sections.input_kind:
        say("The model will be built on a pretrained encoder. --encoder chooses another, or none.")
    say(f"Made the project {folder}. Next: cd {shlex.quote(str(folder))} && dvc repro")


def _task_of_set(name: str, task: str | None) -> str:
    tasks = [task] if task else list(registry.BUILT_IN["tasks"])
    owners = {own: of for of in tasks[::-1] for own in registry.task_part(of, "Reader").named_sets}
    if name not in owners:
        names = ["toy", *owners]
        raise StageworkError(f"--data: {name} is no file, folder or set. {choices(name, names)}")
    return owners[name]


def _suggest_table(source: Path, task: str, sections: DataSections, folder: Path) -> None:
    """Name the columns that this task will not learn from, and the command that uses them."""
    with (
        suppress(StageworkError),  # `ingest` will report it
        closing(open_source(source, lambda name: name.lower().endswith(ENDINGS))) as tables,
    ):
        table, kind = table_inputs(tables, sections.ingest.model_dump()), str(sections.input_kind)
        if table and table.label and kind in table.kinds.values() and (more := table.beyond(kind)):
            label = f"tasks.table.ingest.label={json.dumps(table.label, ensure_ascii=False)}"
            command = ["stagework", "init", f"{folder.resolve()}-table", "--data", str(source)]
            say(
                f"The task '{task}' does not learn from {listing(map(repr, more), 6)}. To use "
                f"every column:\n  {shlex.join([*command, '-S', label])}"
            )


def _checked_encoder(given: str, kind: str) -> str | Path:
    """Check the encoder that the user asked for, and return its pinned name or its folder."""
    if (folder := Path(given).expanduser()).is_dir():
        check_input(given, folder, kind)
        check_weights(given, folder)
        return folder.resolve()
    try:
        pin = pin_on_hub(given)
        check_input(pin.name, pin.files(weights=False), kind)
    except Unreachable:
        say("The Hugging Face hub cannot be reached, so 'dvc repro' will look the encoder up.")
        return given
    return str(pin)


def _originals(copies: dict[Path, Path], folder: Path) -> list[str]:
    """List `.gitignore` patterns for data that is copied from elsewhere in the project."""
    root = folder.resolve()
    names = (
        path.relative_to(root).as_posix() for path in copies.values() if path.is_relative_to(root)
    )
    return ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", name) for name in names]


@contextmanager
def _undone_on_failure(places: list[Path]) -> Iterator[None]:
    """Restore these paths if the block fails, so that the same command can be run again."""
    with_parents = dict.fromkeys(
        path for place in places for path in (*reversed(place.parents), place)
    )
    new = [place for place in with_parents if not os.path.lexists(place)]
    contents = {place: place.read_bytes() for place in places if place.is_file()}
    try:
        yield
    except BaseException:
        for place in new:
            if place.is_dir() and not place.is_symlink():
                shutil.rmtree(place, ignore_errors=True)
            with suppress(OSError):
                place.unlink()
        for place, content in contents.items():
            write_atomically(place, content)
        raise


def _holds_anything(path: Path) -> bool:
    return os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir()))


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _refuse_taken(places: Iterable[Path]) -> None:
    if taken := list(filter(os.path.lexists, places)):
        raise StageworkError(f"init overwrites nothing, and this exists: {listing(taken)}.")


def _place(flag: str, source: Path, folder: Path, within: Path, copies: dict[Path, Path]) -> str:
    """Return the source's path in the project. If it is not there yet, add it to `copies`."""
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
            # Relinking would replace the user's files by the cache's.
            add = (sys.executable, "-m", "dvc", "add", "--no-relink", "--")
            run_in(folder, *add, path.relative_to(folder))
        except StageworkError as error:  # such as for files that git tracks already
            say(f"DVC does not track {path}, so queued runs and clones may lack it. {error}")
        dvc_files = (path.with_name(f"{path.name}.dvc"), path.with_name(".gitignore"))
        for_git += filter(Path.exists, dvc_files)
    names = [".dvc/config", *(str(path.relative_to(folder)) for path in for_git)]
    # Forced, since data/raw is ignored.
    run_in(folder, "git", "--literal-pathspecs", "add", "--force", "--", *names)
    with suppress(StageworkError):  # git may not know the user's name
        if is_new:
            run_in(folder, "git", "commit", "-qm", "Start a stagework project")
            return
    say("Commit the new files: 'dvc exp run' needs a commit to start from.")
