"""Look up tasks, inputs, targets and models by name, importing only the part that is asked for.

Custom ones are single files, such as `custom/tasks/NAME.py` and `custom/models/NAME.py`.
"""

import importlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from stagework.config.imports import find_helpers
from stagework.core import paths
from stagework.core.errors import CUSTOM_MODULE, StageworkError, mistake_in_custom_code
from stagework.core.hashing import file_digest, stable_hash

# Each name's folder in this package.
BUILT_IN = {
    "tasks": {
        "text": "supervised.text",
        "images": "supervised.images",
        "audio": "supervised.audio",
        "volumes": "supervised.volumes",
        "table": "supervised.table",
        "orchestration": "music.orchestration",
        "melody": "music.melody",
    },
    "inputs": {
        "text": "inputs.text",
        "image": "inputs.image",
        "audio": "inputs.audio",
        "volume": "inputs.volume",
        "words": "inputs.words",
        "tiles": "inputs.tiles",
        "number": "inputs.number",
        "category": "inputs.category",
        "date": "inputs.date",
    },
    "targets": {
        "class": "targets.classes",
        "multilabel": "targets.multilabel",
        "number": "targets.numbers",
        "mask": "targets.masks",
        "image_mask": "targets.image_masks",
        "spans": "targets.spans",
        "identity": "targets.identities",
    },
}
MODULE_OF_PART = {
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
_source: ContextVar[Callable[[Path], bytes]] = ContextVar("source", default=Path.read_bytes)


@contextmanager
def custom_code_in(
    root: Path, helpers: Path | None = None, source: Callable[[Path], bytes] = Path.read_bytes
) -> Iterator[None]:
    """Look for `custom/` in this folder instead of the working directory.

    What its files import is looked for in `helpers`, if that is another folder. `source` reads one.
    """
    tokens = _root.set(root), _helpers.set(helpers or root), _source.set(source)
    try:
        yield
    finally:
        _root.reset(tokens[0])
        _helpers.reset(tokens[1])
        _source.reset(tokens[2])


@contextmanager
def _importing_for(path: Path) -> Iterator[None]:
    """Let the file import its helpers.

    A model's own copies hide any loaded modules of their names, and are forgotten again.
    """
    folder = _helpers.get()
    helpers = find_helpers([folder / path.relative_to(_root.get())], folder)
    copied = helpers.names if folder != Path() else set()

    def take_copied() -> dict[str, types.ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in copied]
        return {name: sys.modules.pop(name) for name in names}

    places = [str(place.absolute()) for place in (folder, *helpers.roots)]
    hidden, writes = take_copied(), sys.dont_write_bytecode
    sys.path[:0] = places
    sys.dont_write_bytecode = True  # a model's folder is an output, which must not change
    try:
        yield
    finally:
        take_copied()
        sys.modules.update(hidden)
        for place in places:
            sys.path.remove(place)
        sys.dont_write_bytecode = writes


def custom(kind: str) -> dict[str, Path]:
    """List the project's custom "tasks", "models", "additions" or "datasets" by name.

    One takes the place of a built-in of its name.
    """
    return {
        path.stem: path for path in sorted((_root.get() / paths.CUSTOM / kind).glob("[!._]*.py"))
    }


def _files(kind: str, names: Iterable[str]) -> list[Path]:
    """Return the custom files of these names, leaving out any that do not exist."""
    known = custom(kind)
    return [known[name] for name in dict.fromkeys(names) if name in known]


def task_files(task: str) -> list[Path]:
    return _files("tasks", [task])


def model_files(model: str) -> list[Path]:
    return _files("models", [model])


def addition_files(names: Iterable[str]) -> list[Path]:
    return _files("additions", names)


def task_names() -> list[str]:
    return sorted({*BUILT_IN["tasks"], *custom("tasks")})


def plugin(family: str, name: str, module: str) -> Any:
    """Import one module of a built-in task, input or target.

    Write `family` and `module` as literals, so that `dependencies.py` can follow the call.
    """
    return importlib.import_module(module_name(family, name, module))


def module_name(family: str, name: str, module: str) -> str:
    """Name a plugin's module. A task that lacks it shares the one in the folder above."""
    package = __name__.partition(".")[0]  # an export has a copy under another name
    folder = BUILT_IN[family][name]
    path = Path(__file__).parents[1].joinpath(*folder.split("."), f"{module}.py")
    is_shared = family == "tasks" and not path.is_file()
    return f"{package}.{folder.rpartition('.')[0] if is_shared else folder}.{module}"


def task_part(task: str, part: str) -> Any:
    """Return one of the task's classes, or None for an optional one that is left out."""
    path = custom("tasks").get(task)
    if path is None:
        return getattr(plugin("tasks", task, MODULE_OF_PART[part]), part)
    if part in _OPTIONAL:
        return getattr(run_file(path), part, None)
    return defined_in(path, "Settings" if part == "DataSections" else part)


def defined_in(path: Path, name: str) -> Any:
    if not hasattr(module := run_file(path), name):
        raise StageworkError(f"{path} must define '{name}'. docs/extending.md has an example.")
    return getattr(module, name)


def run_file(path: Path) -> types.ModuleType:
    digests = map(file_digest, find_helpers([path], _root.get()).files)
    # A saved model's module is apart from the project's, whose imports may be older than the files.
    name = f"{CUSTOM_MODULE}{stable_hash(_helpers.get() == Path(), *digests):x}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            with _importing_for(path):
                exec(compile(_source.get()(path), path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise StageworkError(mistake_in_custom_code(error) or f"{path}: {error}") from error
    return sys.modules[name]
