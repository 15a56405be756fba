"""Copying the definitions that an export's `predict.py` uses, and no others.

So an export reads and preprocesses with the very code that training used, and needs no torch.
"""

import ast
import re
import symtable
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import decode_source, resolve_name
from pathlib import Path

PACKAGE = "model_io"  # what stagework's modules are called in an export
_OURS = Path(__file__).parents[3]
_ONLY_BEFORE_TRAINING = ("fit", "check_new")  # methods of a Preprocessor


@dataclass
class _Module:
    lines: list[str]
    statements: list[ast.stmt]
    package: str  # that its relative imports start from
    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)  # by the names they bind
    names: set[str] = field(default_factory=set)  # those that are needed
    kept: dict[int, str] = field(default_factory=dict)  # each statement's text, by its line


class Bundle:
    def __init__(
        self, roots: list[Path], renamed: dict[str, Path], read: Callable[[Path], bytes]
    ) -> None:
        """`roots` hold a project's modules. `renamed` gives files the names of modules."""
        self._roots, self._renamed, self._read = roots, renamed, read
        self._modules: dict[str, _Module] = {}
        self.libraries: set[str] = set()  # the others that are imported, by their top-level names

    def add_script(self, source: str) -> None:
        """Take in all that it imports."""
        self._follow_imports(ast.parse(source.replace(PACKAGE, "stagework")), "")

    def write(self, folder: Path) -> None:
        for name, module in self._modules.items():
            path = folder.joinpath(*re.sub("^stagework", PACKAGE, name).split("."))
            text = "".join(self._texts(module))
            path = (
                path / "__init__.py"
                if self._file(name, "/__init__.py")
                else path.with_suffix(".py")
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                re.sub(r"(?m)^(\s*(?:from|import) )stagework\b", rf"\1{PACKAGE}", text), "utf-8"
            )
        (folder / PACKAGE / "__init__.py").write_text(
            '"""Reading and preprocessing, copied from stagework (MIT licence) as it trained."""\n'
        )

    def _file(self, module: str, *endings: str) -> Path | None:
        roots = [_OURS] if module.partition(".")[0] == "stagework" else self._roots
        found = (root / (module.replace(".", "/") + end) for root in roots for end in endings)
        return next(filter(Path.is_file, found), None)

    def _open(self, name: str) -> _Module | None:
        if name not in self._modules:
            if not (path := self._renamed.get(name) or self._file(name, ".py", "/__init__.py")):
                return None
            source = decode_source(self._read(path)) + "\n"
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            module = _Module(source.splitlines(True), ast.parse(source).body, package)
            self._modules[name] = module
            for statement in module.statements:
                for bound in _bound(statement):
                    module.definitions.setdefault(bound, []).append(statement)
            for statement in filter(_always_runs, module.statements):
                self._keep(name, statement)
        return self._modules[name]

    def _need(self, module_name: str, name: str | None, attributes: set[str] | None = None) -> None:
        """A name in a module, or all of them. If it is itself a module, just these attributes."""
        if name and (
            self._renamed.get(inner := f"{module_name}.{name}") or self._file(inner, ".py")
        ):
            for attribute in attributes or [None]:
                self._need(inner, attribute)
            return
        if (module := self._open(module_name)) is None:
            top = module_name.partition(".")[0]
            is_helper = any((root / top).is_dir() for root in self._roots)
            if top not in sys.stdlib_module_names and not is_helper:
                self.libraries.add(top)
            return
        for own in [name] if name else list(module.definitions):
            self._define(module_name, own, attributes)

    def _define(self, module_name: str, name: str, attributes: set[str] | None) -> None:
        """Keep the module's statements that bind the name."""
        module = self._modules[module_name]
        module.names.add(name)
        for statement in module.definitions.get(name, ()):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._follow(statement, name, module.package, attributes)
            else:
                self._keep(module_name, statement)

    def _keep(self, module_name: str, statement: ast.stmt) -> None:
        module = self._modules[module_name]
        if statement.lineno in module.kept:
            return
        module.kept[statement.lineno] = text = _text(module, statement)
        tree = ast.parse(text)
        self._follow_imports(tree, module.package)
        for name in _globals_used(symtable.symtable(text, module_name, "exec")):
            self._define(module_name, name, _attributes(tree, name))

    def _follow_imports(self, tree: ast.AST, package: str) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in _bound(node):
                    self._follow(node, name, package, _attributes(tree, name))

    def _follow(
        self,
        node: ast.Import | ast.ImportFrom,
        name: str,
        package: str,
        attributes: set[str] | None,
    ) -> None:
        for alias in (alias for alias in node.names if _name_of(alias) == name):
            if isinstance(node, ast.Import):
                self._need(alias.name, None)
            else:
                source = resolve_name("." * node.level + (node.module or ""), package)
                self._need(source, None if alias.name == "*" else alias.name, attributes)

    def _texts(self, module: _Module) -> Iterator[str]:
        for statement in module.statements:
            if statement.lineno in module.kept:
                yield module.kept[statement.lineno]
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                statement.names = [own for own in statement.names if _name_of(own) in module.names]
                yield ast.unparse(statement) + "\n" if statement.names else ""


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound(statement: ast.stmt) -> set[str]:
    """The names that a statement at a module's top level defines or changes."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_name_of, statement.names))
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.If) and re.search(
        "TYPE_CHECKING|__main__", ast.unparse(statement.test)
    ):
        return set()
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        # Such as `table.update(...)`, which matters only if `table` does.
        return set(re.findall(r"^(\w+)\.", ast.unparse(statement.value.func)))
    stored = (
        own for own in ast.walk(statement) if isinstance(getattr(own, "ctx", None), ast.Store)
    )
    names = {re.split(r"\W", ast.unparse(own))[0] for own in stored}
    nested = (
        own
        for own in ast.walk(statement)
        if isinstance(own, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
    )
    return names.union(*map(_bound, nested))


def _always_runs(statement: ast.stmt) -> bool:
    """A docstring, a bare call, or an import whose names cannot be seen."""
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    return isinstance(statement, ast.Expr) and not _bound(statement)


def _text(module: _Module, statement: ast.stmt) -> str:
    """Its lines, with the comments and the gap above it."""

    def span(node: ast.stmt, among: list[ast.stmt]) -> range:
        place = among.index(node)
        return range((among[place - 1].end_lineno or 0) if place else 0, node.end_lineno or 0)

    lines = list(span(statement, module.statements))
    if isinstance(statement, ast.ClassDef) and statement.name == "Preprocessor":
        for method in _unused_methods(statement):
            first = min([method.lineno, *(own.lineno for own in method.decorator_list)]) - 1
            lines = [line for line in lines if not first <= line < (method.end_lineno or 0)]
    return "".join(module.lines[line] for line in lines)


def _unused_methods(definition: ast.ClassDef) -> list[ast.FunctionDef]:
    """Those that fit, and the private ones that only they call."""
    methods = [own for own in definition.body if isinstance(own, ast.FunctionDef)]
    unused = [own for own in methods if own.name in _ONLY_BEFORE_TRAINING]
    while True:
        rest = "".join(ast.unparse(own) for own in definition.body if own not in unused)
        private = (own for own in methods if re.match("_[^_]", own.name) and own not in unused)
        if not (more := [own for own in private if f".{own.name}" not in rest]):
            return unused if rest else []
        unused += more


def _globals_used(table: symtable.SymbolTable) -> set[str]:
    own = {
        one.get_name()
        for one in table.get_symbols()
        if one.is_referenced() and (one.is_global() or table.get_type() != "function")
    }
    return own.union(*map(_globals_used, table.get_children()))


def _attributes(tree: ast.AST, name: str) -> set[str] | None:
    """Those that are read from the name, or None if it is also used by itself."""
    nodes = list(ast.walk(tree))
    uses = sum(isinstance(own, ast.Name) and own.id == name for own in nodes)
    read = [
        own.attr
        for own in nodes
        if isinstance(own, ast.Attribute) and getattr(own.value, "id", None) == name
    ]
    return set(read) if read and len(read) == uses else None
