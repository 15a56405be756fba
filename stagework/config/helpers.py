"""Finding the project's own modules that its tasks and models import."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from stagework.core import paths


def imported_names(path: Path) -> Iterator[tuple[int, str]]:
    """Each module that the file may import, after the number of dots before its name."""
    with suppress(SyntaxError, ValueError):  # running the file will name the fault
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)
                yield from ((node.level, name) for name in names)


def with_helpers(files: Iterable[Path], root: Path = Path()) -> list[Path]:
    """The files, and all modules under `root` that they import, directly or not."""
    found = list(files)
    for path in found:  # which grows meanwhile
        for dots, name in imported_names(path):
            # A file may have put its own folder, or `custom/`, on the path.
            starts = (
                path.parents[dots - 1 : dots] if dots else (root, root / paths.CUSTOM, path.parent)
            )
            parts = name.split(".")
            for start in starts if parts[0] != "stagework" else ():
                places = (start.joinpath(*parts[: end + 1]) for end in range(len(parts)))
                for own in (own for place in places for own in _files_of(place)):
                    if own not in found:
                        found.append(own)
    return found


def _files_of(module: Path) -> Iterator[Path]:
    return filter(Path.is_file, (module.with_name(f"{module.name}.py"), module / "__init__.py"))
