"""The layout that docs/architecture.md describes."""

import ast
import re

import pytest

from tests.projects import REPOSITORY, TASKS

PACKAGE = REPOSITORY / "stagework"
SOURCES = sorted([*PACKAGE.rglob("*.py"), *(REPOSITORY / "stages").glob("*.py")])
# A layer may import from those after it.
LAYERS = [
    "stages",
    "cli",
    "api",
    "experiments",
    "project",
    "toolkit",
    "music",
    "training",
    "serving",
    "supervised",
    "targets",
    "inputs",
    "pretrained",
    "report",
    "evaluation",
    "layers",
    "devices",
    "splitting",
    "sources",
    "task",
    "store",
    "config",
    "core",
    "version",
]
# Further down, but still out of bounds.
FORBIDDEN = {"music": {"training"}, "training": {"targets", "sources"}, "layers": {"sources"}}


def imports_in(node):
    """The dotted names of what is imported when the code runs, in functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child)


def wrong_imports(module, source):
    own = module.removeprefix("stagework.").split(".")
    for name in imports_in(ast.parse(source)):
        if name.startswith(("stagework.", "stages.")):
            other = name.removeprefix("stagework.").split(".")
            goes_up = LAYERS.index(other[0]) < LAYERS.index(own[0])
            enters_music = other[0] == "music" != own[0]
            if goes_up or enters_music or other[0] in FORBIDDEN.get(own[0], ()):
                yield name


def test_imports_point_one_way():
    modules = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path.read_text()
        for path in SOURCES
        if path != PACKAGE / "__init__.py"
    }
    assert len(modules) > 100
    assert not [(name, wrong) for name in modules for wrong in wrong_imports(name, modules[name])]


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("stagework.store.hdf5", "def late():\n    from stagework.training import trainer"),
        ("stagework.training.run", "import stagework.targets.classes.target"),
        ("stagework.cli.main", "from stagework.music.scores.read import read_scores"),
        ("stagework.supervised.text.learner", "from stagework import training"),
    ],
)
def test_a_wrong_import_would_be_noticed(module, source):
    assert len(list(wrong_imports(module, source))) == 1


def test_an_init_file_holds_only_a_docstring_and_imports():
    for path in (path for path in SOURCES if path.name == "__init__.py"):
        tree = ast.parse(path.read_text())
        assert ast.get_docstring(tree), path
        for node in tree.body[1:]:
            assert isinstance(node, ast.ImportFrom) or ast.unparse(node).startswith("__all__"), path


def test_the_trainer_knows_no_task_by_name():
    for path in (PACKAGE / "training").rglob("*.py"):
        assert not re.search(rf"[\"'.]({'|'.join(TASKS)})[\"'.]", path.read_text()), path
