"""Find the stagework modules and the libraries that a piece of code imports, without running it.

The result is a stage's code dependency, and the code that an export carries.
"""

import ast
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from stagework.config import registry

PACKAGE = Path(__file__).parents[1]
# The imports inside functions of these names count only for the stage that calls them.
_CALLED_BY = {"choose_encoder": "pin", "fit_state": "normalise", "report": "evaluate"}


@dataclass
class Dependencies:
    files: set[Path] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)  # by the names that they are imported under


def find_dependencies(
    start: Iterable[Path],
    chosen: Mapping[str, Collection[str]],
    stage: str | None,
    skipped: Collection[str] = (),
) -> Dependencies:
    """Follow imports from the `start` files, including imports inside functions.

    A registry lookup counts as an import of every name in its family, or of those in `chosen`.
    A module is left out if it cannot be imported without one of the `skipped` libraries.
    """
    needed, waiting = Dependencies(), list(start)
    while waiting:
        if (path := waiting.pop()) in needed.files:
            continue
        needed.files.add(path)
        imports, lookups = _read(path.read_bytes())
        names = [name for function, name in imports if _CALLED_BY.get(function, stage) == stage]
        for family, module in lookups:
            folders = registry.BUILT_IN[family]
            wanted = folders.keys() & chosen.get(family, folders)
            names += [registry.module_name(family, name, module) for name in wanted]
        needed.libraries |= {name.partition(".")[0] for name in names}
        waiting += [file for file in _files(names) if not _needs(file, tuple(skipped))]
    needed.libraries -= {*sys.stdlib_module_names, *skipped, "stagework"}
    return needed


def _files(names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        package, *parts = name.split(".")
        path = PACKAGE.joinpath(*parts).with_suffix(".py")
        if package == "stagework" and parts and path.is_file():
            yield path


@lru_cache(1024)
def _needs(path: Path, libraries: tuple[str, ...]) -> bool:
    imports = _read(path.read_bytes())[0] if libraries else []
    eager = [name for function, name in imports if not function]
    return any(name.partition(".")[0] in libraries for name in eager) or any(
        _needs(file, libraries) for file in _files(eager)
    )


@lru_cache(1024)
def _read(source: bytes) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return each import with the function that holds it, and each lookup's family and module."""
    imports, lookups = list[tuple[str, str]](), list[tuple[str, str]]()
    has_lookups = b"plugin(" in source or b"task_part(" in source

    def visit(node: ast.AST, function: str) -> None:
        match node:
            case ast.If(test=ast.Name(id="TYPE_CHECKING")):
                return
            case ast.expr() if not has_lookups:
                return
            case ast.Import(names=aliases):
                imports.extend((function, alias.name) for alias in aliases)
            case ast.ImportFrom(module=str(module), names=aliases, level=0):
                imports.append((function, module))
                imports.extend((function, f"{module}.{alias.name}") for alias in aliases)
            case ast.Call(args=[*first, _, ast.Constant(value=str(part))]):
                called = ast.unparse(node.func).rpartition(".")[2]
                if called == "plugin":
                    lookups.append((ast.literal_eval(first[0]), part))
                elif called == "task_part":
                    lookups.append(("tasks", registry.MODULE_OF_PART[part]))
        for child in ast.iter_child_nodes(node):
            visit(child, node.name if isinstance(node, ast.FunctionDef) else function)

    visit(ast.parse(source), "")
    return imports, lookups
