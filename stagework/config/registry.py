"""Finding tasks and models by name, importing only the part that is asked for.

A project's own are single files, such as `custom/tasks/NAME.py` and `custom/models/NAME.py`.
"""

import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from stagework.config.helpers import with_helpers
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest, stable_hash

_MODULE_OF = {
    "DataSections": "data_settings",
    "Settings": "settings",
    "Reader": "reader",
    "Preprocessor": "preprocessor",
    "Learner": "learner",
    "Reporter": "reporter",
    "Predictor": "predictor",
}
_OPTIONAL = ("Reporter", "Predictor")
_root = ContextVar("root", default=Path())
_helpers = ContextVar("helpers", default=Path())


@contextmanager
def custom_code_in(root: Path, helpers: Path | None = None) -> Iterator[None]:
    """Look for `custom/` in this folder instead of the working directory.

    What its files import is looked for in `helpers`, if that is another folder.
    """
    tokens = _root.set(root), _helpers.set(helpers or root)
    try:
        yield
    finally:
        _root.reset(tokens[0])
        _helpers.reset(tokens[1])


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Modules from a model's folder are forgotten again: another's may have the same names."""
    before, writes = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, place := str(folder.absolute()))
    sys.dont_write_bytecode = True  # a model's folder is an output, which must not change
    try:
        yield
    finally:
        for name in set(sys.modules) - before if folder != Path() else ():
            start = name.partition(".")[0]
            if (folder / start).is_dir() or (folder / f"{start}.py").is_file():
                del sys.modules[name]
        sys.path.remove(place)
        sys.dont_write_bytecode = writes


def custom(kind: str) -> dict[str, Path]:
    """The project's own "tasks", "models", "additions" or "datasets".

    One takes the place of a built-in of its name.
    """
    return {
        path.stem: path for path in sorted((_root.get() / paths.CUSTOM / kind).glob("[!._]*.py"))
    }


def custom_files(task: str, model: str | None = None) -> list[Path]:
    found = [custom("tasks").get(task), custom("models").get(model or "")]
    return [path for path in found if path]


def addition_files(names: Iterable[str]) -> list[Path]:
    """Those that exist."""
    found = custom("additions")
    return [found[name] for name in dict.fromkeys(names) if name in found]


def task_names() -> list[str]:
    built_in = (Path(__file__).parents[1] / "tasks").glob("*/settings.py")
    return sorted({*(path.parent.name for path in built_in), *custom("tasks")})


def task_part(task: str, part: str) -> Any:
    """One of the task's classes, or None for an optional one that a custom task leaves out."""
    path = custom("tasks").get(task)
    if path is None:
        return getattr(importlib.import_module(f"stagework.tasks.{task}.{_MODULE_OF[part]}"), part)
    if part in _OPTIONAL:
        return getattr(run_file(path), part, None)
    if part == "Preprocessor":
        # `Encoder` is its released name, but a file may also use that name for a network.
        encoder = getattr(run_file(path), "Encoder", None)
        if hasattr(encoder, "make_transform") and not inspect.isabstract(encoder):
            return encoder
    return defined_in(path, "Settings" if part == "DataSections" else part)


def defined_in(path: Path, name: str) -> Any:
    if not hasattr(module := run_file(path), name):
        raise StageworkError(f"{path} must define '{name}'. docs/extending.md has an example.")
    return getattr(module, name)


def run_file(path: Path) -> types.ModuleType:
    digests = map(file_digest, with_helpers([path], _root.get()))
    name = f"stagework_custom_{stable_hash(*digests):x}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            with _importing_from(_helpers.get()):
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            lines = [
                frame.lineno
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename == str(path)
            ]
            place = f", line {lines[-1]}" if lines else ""
            raise StageworkError(f"{path}{place}: {type(error).__name__}: {error}") from None
    return sys.modules[name]
