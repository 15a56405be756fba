"""Noting the installed code and libraries, which a project cannot list as dependencies."""

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from stagework.config import registry
from stagework.config.helpers import find_helpers, imported_names, installed_at, is_library
from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.hashing import file_digest
from stagework.pipeline.templates import is_code, stage_lock

_OF_MODELS = "torch transformers tokenizers peft scipy scikit-learn"
_OF_PREPROCESSING = "pandas pillow regex scipy tokenizers"
# Beside NumPy, the libraries whose versions can change a stage's results.
_LIBRARIES = {
    "ingest": "chardet music21 nibabel openpyxl pillow pyarrow pydicom scipy simpleitk symusic",
    "split": "",
    "pin": "py3langid",
    "embed": "pillow tokenizers torch transformers",
    "normalise": _OF_PREPROCESSING,
    "chunk": _OF_PREPROCESSING,
    "baseline": "pillow scikit-learn scipy",
    "train": _OF_MODELS,
    "evaluate": _OF_MODELS,
}
_CODE_SUFFIXES = (".py", ".html", ".css", ".js")
_ALL_LIBRARIES = {"numpy", *" ".join(_LIBRARIES.values()).split()}


def write_locks(task: str, data: str, stage_folder: Path) -> None:
    """Write a lock for the code that each stage uses."""
    roots = {"stagework": Path(__file__).parents[1], "stages": stage_folder}
    whole = _digest(roots.values())
    of_task, of_models = (_own_code(task, data, with_models) for with_models in (False, True))
    versions = _versions(_ALL_LIBRARIES)

    paths.STAGE_LOCKS.mkdir(exist_ok=True)
    is_custom = task in registry.custom("tasks")  # then every stage imports the whole toolkit
    for name, stage in read_yaml(paths.shipped("dvc.yaml"))["stages"].items():
        deps = [Path(dep.replace("${task}", task)) for dep in stage["deps"] if is_code(dep)]
        used = [
            roots[dep.parts[0]].joinpath(*dep.parts[1:])
            for dep in deps
            if not dep.is_relative_to("stagework/tasks") or task in dep.parts
        ]
        wanted = _ALL_LIBRARIES if is_custom else {"numpy", *_LIBRARIES[name].split()}
        libraries = "".join(versions[library] for library in sorted(wanted))
        own = of_models if name in ("train", "evaluate") else of_task
        stage_lock(name).write_text(
            f"sha256 {whole if is_custom else _digest(used)}\n{libraries}{own}"
        )


def _versions(libraries: set[str]) -> dict[str, str]:
    """Each library's line in a lock."""
    return {library: _version(library) for library in sorted(libraries)}


def _version(library: str) -> str:
    """Without a build's suffix, so that results from a CPU count for a colleague with a GPU."""
    with suppress(metadata.PackageNotFoundError):
        return f"{library} {metadata.version(library).partition('+')[0]}\n"
    return ""


def _own_code(task: str, data: str, with_models: bool) -> str:
    """The project's own code and what it uses, beside the files that `dvc.yaml` names."""
    models = [*registry.custom("models").values(), *registry.custom("additions").values()]
    sets = [path for name, path in registry.custom("datasets").items() if name == data]
    helpers = find_helpers([*registry.custom_files(task), *sets, *(models if with_models else ())])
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
            f"{own.name} {_digest([own])}\n" for own in places if own.name and not is_library(own)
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
    return "".join([*_versions(libraries).values(), *outside, *hashes])


def _digest(places: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for place in places:
        inside = (path for path in place.rglob("*") if path.suffix in _CODE_SUFFIXES)
        files = [place] if place.is_file() else inside
        for path in sorted(files):
            digest.update(path.read_bytes())
    return digest.hexdigest()
