"""Find the project's modules that its custom files import."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stagework.core import paths

# At the top of a project, these hold its data and its outputs, or copies of its code.
_NOT_SOURCES = ("data", "reports", "build", "dist", paths.MODELS, paths.TRAINED, paths.PRETRAINED)


@dataclass
class Helpers:
    files: list[Path]  # the given ones, and all that they import, directly or not
    roots: list[Path] = field(default_factory=list)  # further folders to import from, such as src/
    names: set[str] = field(default_factory=set)  # the top-level modules and packages among them


def imported_names(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each module that the file may import, as its number of leading dots and its name."""
    with suppress(SyntaxError, ValueError, OSError):  # running the file will name the fault
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    yield from ((0, alias.name) for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=dots):
                    yield from (
                        (dots, f"{module or ''}.{alias.name}".lstrip(".")) for alias in aliases
                    )
                case ast.Call(args=[ast.Constant(value=str(name))]):
                    if ast.unparse(node.func).endswith(("import_module", "__import__")) and name:
                        yield 0, name.lstrip(".")


def find_helpers(files: Iterable[Path], root: Path = Path()) -> Helpers:
    """Follow the files' imports within `root`, which is the project or a saved model's folder."""
    helpers = Helpers(list(files))
    roots_of: dict[str, list[Path]] = {}
    for path in helpers.files:  # which grows meanwhile
        for dots, name in imported_names(path):
            parts = name.split(".")
            if dots:
                starts = list(path.parents[dots - 1 : dots])
            elif parts[0] == "stagework":
                continue
            else:
                # A file may have put its own folder, or `custom/`, on the path.
                starts = [root, root / paths.CUSTOM, path.parent]
                if not any(_modules(start, parts) for start in starts):
                    if parts[0] not in roots_of:
                        roots_of[parts[0]] = _roots_with(parts[0], root)
                    starts = roots_of[parts[0]]
            modules = [module for start in starts for module in _modules(start, parts)]
            helpers.files += (module for module in modules if module not in helpers.files)
            helpers.names.update(parts[:1] if modules and not dots else [])
    # Where a name is in several folders, the user's own import path decides.
    helpers.roots = list(dict.fromkeys(roots[0] for roots in roots_of.values() if len(roots) == 1))
    return helpers


def installed_at(name: str) -> Path | None:
    """Locate the installed file or folder of a top-level module."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
    return None


def is_library(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


def _modules(start: Path, parts: list[str]) -> list[Path]:
    places = (start.joinpath(*parts[: end + 1]) for end in range(len(parts)))
    files = (file for at in places for file in (Path(f"{at}.py"), at / "__init__.py"))
    return list(filter(Path.is_file, files))


def _roots_with(name: str, root: Path) -> list[Path]:
    """List the folders under `root` that hold this top-level module or package."""
    if name in sys.stdlib_module_names:
        return []
    # A saved model has only what it was trained with, and that goes before anything installed.
    installed = installed_at(name) if root == Path() else None
    if installed and is_library(installed):
        return []
    roots = []
    skipped = {root / place for place in _NOT_SOURCES}
    for start, folders, files in os.walk(root):
        folder = Path(start)
        if folder != root and not {"__init__.py", "pyvenv.cfg", "card.json"}.isdisjoint(files):
            folders.clear()  # a package, an environment or a saved model
            continue
        folders[:] = sorted(
            child for child in folders if child[0] != "." and folder / child not in skipped
        )
        if f"{name}.py" in files or (name in folders and any((folder / name).rglob("*.py"))):
            roots.append(folder)
    used = [path for path in roots if installed and installed.parent.resolve() == path.resolve()]
    return used or roots
