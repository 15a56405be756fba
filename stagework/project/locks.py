"""Write `stagework.locks/`: for each stage, a hash of its code and its libraries' versions.

DVC cannot track an installed package, so each stage depends on its lock instead.
"""

import glob
import hashlib
import json
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from stagework.config import registry
from stagework.config.dependencies import PACKAGE, Dependencies, find_dependencies
from stagework.config.imports import find_helpers, imported_names, installed_at, is_library
from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_json
from stagework.core.hashing import file_digest, stable_hash

# A new version of one of these cannot change a stage's results.
_HARMLESS = {
    *("h5py", "huggingface_hub", "loky", "matplotlib", "pooch", "psutil", "pydantic"),
    *("requests", "rich", "ruamel", "safetensors", "tensorboardX", "threadpoolctl"),
}
_DISTRIBUTIONS = {"PIL": "pillow", "sklearn": "scikit-learn"}
_NOTED = "imports.json"
_CODE_SUFFIXES = (".py", ".html", ".css", ".js")


def stage_lock(stage: str) -> Path:
    return paths.STAGE_LOCKS / f"{stage}.lock"


def write_locks(task: str, data: str) -> None:
    paths.STAGE_LOCKS.mkdir(exist_ok=True)
    task_code = _custom_code(task, data, with_models=False)
    model_code = _custom_code(task, data, with_models=True)
    found = _dependencies(read_yaml(paths.shipped("dvc.yaml"))["stages"], task, is_noted=True)
    del found["library"]
    version = cache(_version)
    for stage, needed in found.items():
        libraries = needed.libraries - _HARMLESS
        names = sorted({_DISTRIBUTIONS.get(name, name.lower()) for name in libraries})
        custom = model_code if stage in ("train", "blend", "evaluate") else task_code
        lines = [_hash_line(_with_templates(needed)), *map(version, names), custom]
        stage_lock(stage).write_text("".join(lines))


def check_lock(stage: str, code: list[Path]) -> None:
    """Raise if the stage's code was edited after `library` hashed it."""
    if not stage_lock(stage).read_text().startswith(_hash_line(code)):
        raise StageworkError(
            f"stagework's code changed since the stage 'library' ran, so '{stage}' would be cached "
            "under the wrong code. Run 'dvc repro'."
        )


def code_files(stage: str, task: str) -> list[Path]:
    """List stagework's files that the stage uses, with any templates named after them."""
    return _with_templates(_dependencies([stage], task)[stage])


def _with_templates(needed: Dependencies) -> list[Path]:
    modules = sorted(needed.files, key=lambda path: path.parts[::-1])
    files = (module.with_suffix(suffix) for module in modules for suffix in _CODE_SUFFIXES)
    return list(filter(Path.is_file, files))


def _dependencies(
    stages: Collection[str], task: str, is_noted: bool = False
) -> dict[str, Dependencies]:
    """Follow each stage's imports. That takes half a second, so `library` notes the result."""
    # A wheel has the stages inside the package, and a clone has them beside it.
    folder = next(filter(Path.is_dir, (PACKAGE / "stages", PACKAGE.parent / "stages")))
    is_custom = task in registry.custom("tasks")
    chosen = {"tasks": [] if is_custom else [task], "inputs": _input_kinds(task)}
    sources = sorted(
        name
        for top in (PACKAGE, folder)
        for name in glob.glob(f"{glob.escape(str(top))}/**/*.py", recursive=True)
    )
    key = stable_hash(repr(chosen), *sources, *(Path(name).read_bytes() for name in sources))
    known = _noted(key)
    start = [PACKAGE / "toolkit.py"] if is_custom else []
    for stage in set(stages) - known.keys():
        needed = find_dependencies([folder / f"{stage}.py", *start], chosen, stage)
        known[stage] = [sorted(map(str, needed.files)), sorted(needed.libraries)]
    if is_noted:
        write_json(paths.make_scratch() / _NOTED, {str(key): known})
    return {
        stage: Dependencies(set(map(Path, known[stage][0])), set(known[stage][1]))
        for stage in stages
    }


@cache
def _noted(key: int) -> dict[str, list[list[str]]]:
    """Return each stage's files and libraries, where they are known for this code."""
    with suppress(OSError, ValueError, KeyError):
        return json.loads((paths.scratch() / _NOTED).read_bytes())[str(key)]
    return {}


def _input_kinds(task: str) -> list[str]:
    if task in registry.custom("tasks") or task not in registry.task_names():
        return []
    part = "DataSections"  # not a literal, or every stage would depend on that module
    sections = registry.task_part(task, part)
    return [sections.input_kind, sections.position_kind, *sections.column_kinds]


def hash_line(stage: str, task: str) -> str:
    """Return the line that the stage's lock starts with, for the installed code."""
    return _hash_line(code_files(stage, task))


def _hash_line(code: list[Path]) -> str:
    return f"sha256 {_digest(code)}\n"


def _version(library: str) -> str:
    """Format a lock's line without the build suffix, so that CPU and GPU builds share results."""
    with suppress(metadata.PackageNotFoundError):
        return f"{library} {metadata.version(library).partition('+')[0]}\n"
    return ""


def _custom_code(task: str, data: str, with_models: bool) -> str:
    """Hash the project's custom code and its imports, apart from the files in `dvc.yaml`."""
    models = [*registry.custom("models").values(), *registry.custom("additions").values()]
    sets = [path for name, path in registry.custom("datasets").items() if name == data]
    helpers = find_helpers([*registry.task_files(task), *sets, *(models if with_models else ())])
    if not (files := helpers.files):
        return ""
    imported = {name.partition(".")[0] for path in files for _, name in imported_names(path)}
    libraries, outside = set[str](), []
    if foreign := imported - {
        *sys.stdlib_module_names,
        *helpers.names,
        "stagework",
        "numpy",
        "torch",
    }:
        # Code that is imported from a checkout elsewhere has no version that follows its edits.
        places = filter(None, map(installed_at, sorted(foreign - {""})))
        outside = [
            f"{place.name} {_digest([place])}\n"
            for place in places
            if place.name and not is_library(place)
        ]
        providers = metadata.packages_distributions()
        libraries.update(*(providers.get(name, ()) for name in foreign))
    # A task may also read a file in `custom/`, or import one by a name that it computes.
    of_models = set(find_helpers(models).files)
    others = (
        path for path in paths.CUSTOM.rglob("[!.]*") if path.is_file() and path not in of_models
    )
    files += (path for path in others if "__pycache__" not in path.parts)
    hashed = {
        path
        for path in files
        if path.parent.parent != paths.CUSTOM or path.parent.name not in ("tasks", "models")
    }
    hashes = (f"{path.as_posix()} {file_digest(path)}\n" for path in sorted(hashed))
    return "".join([*map(_version, sorted(libraries)), *outside, *hashes])


def _digest(places: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for place in places:
        inside = (path for path in place.rglob("*") if path.suffix in _CODE_SUFFIXES)
        files = [place] if place.is_file() else inside
        for path in sorted(files):
            digest.update(path.read_bytes())
    return digest.hexdigest()
