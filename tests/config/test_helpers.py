"""A module that a custom file imports is a dependency and travels with the model."""

import shutil
import sys
from pathlib import Path

import pytest

import stagework
from stagework.config.imports import find_helpers
from stagework.core.errors import StageworkError
from stagework.project.locks import write_locks

NETS = "from .parts import SCALE\ndef build(learner):\n    model = learner.build('bag')\n"
NETS += (
    "    model.register_forward_hook(lambda _, given, logits: SCALE * logits)\n    return model\n"
)


@pytest.fixture(autouse=True)
def forget_the_package():
    yield
    for name in [name for name in sys.modules if name.startswith(("mylab", "stagework_custom"))]:
        del sys.modules[name]


def write_package(project, root):
    for name, text in {"__init__": "", "nets": NETS, "parts": "SCALE = 1\n", "unused": ""}.items():
        project.write(f"{root}/mylab/{name}.py", text)
    project.write("custom/models/mine.py", "from mylab.nets import build\n")


def train_lock():
    write_locks("text", "toy")
    return Path("stagework.locks/train.lock").read_text()


@pytest.mark.parametrize("root", [".", "src", "libs/python"])
def test_a_package_anywhere_in_the_project_is_watched_and_saved(text, root, tmp_path, monkeypatch):
    write_package(text, root)
    text.train({"model": "mine"})
    before, pairs = train_lock(), [("a man", "a dog")]
    answers = stagework.load("models/current/best").predict(pairs)
    saved = Path("models/current/best", root, "mylab")
    assert sorted(path.stem for path in saved.iterdir()) == ["__init__", "nets", "parts"]

    text.write(f"{root}/mylab/unused.py", "# edited\n")
    assert train_lock() == before
    text.write(f"{root}/mylab/parts.py", "SCALE = -1\n")
    assert train_lock() != before
    with pytest.raises(StageworkError, match=r"parts\.py.*trust"):
        stagework.load("models/current/best")

    sys.modules["mylab.nets"].SCALE = -1  # as if the edited package had been imported
    shutil.move("models/current/best", tmp_path / "shipped")
    monkeypatch.chdir(tmp_path)
    assert stagework.load("shipped", trust_code=True).predict(pairs).equals(answers)


def test_a_checkout_outside_the_project_is_watched(project, tmp_path, monkeypatch):
    write_package(project, "../lab")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    before = train_lock()
    project.write("../lab/mylab/parts.py", "SCALE = -1\n")
    assert train_lock() != before


def test_a_file_named_like_a_library_is_not_taken_for_it(project):
    for name in ("scripts/pandas.py", "scripts/json.py", "data/raw/late.py", "src/late.py"):
        project.write(name, "")
    source = "import importlib, json, pandas\nimportlib.import_module('late')\n"
    project.write("custom/models/mine.py", source)
    assert find_helpers([Path("custom/models/mine.py")]).files[1:] == [Path("src/late.py")]
