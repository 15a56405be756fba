"""What must rerun a stage although `dvc.yaml` cannot name it, or else be refused."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from stagework.core.tracking import tracked_path
from stagework.project.locks import write_locks
from tests.projects import STAGES
from tests.source_files import table

MODEL = """
from custom.helper import WIDTH

def build(own):
    assert WIDTH == 3
    return own.build("bag")
"""


def locks(task):
    write_locks(task, "toy")
    return {path.stem: path.read_text() for path in Path().glob("stagework.locks/*")}


def changed(before, task):
    return {name for name, content in locks(task).items() if content != before[name]}


@pytest.mark.parametrize("hiding", ["mine/.dvc/config", "mine/a/.dvc/config", "mine/.dvcignore"])
def test_data_that_dvc_would_not_look_into_is_refused(project, hiding):
    project.write(f"data/raw/{hiding}", "*.csv")
    project.write("data/raw/mine/a/b.csv", table())
    for given in ("data/raw/mine", "data/raw/mine/a/b.csv"):
        with pytest.raises(StageworkError, match=r"because of .*\.dvc"):
            tracked_path(given, "data")


def test_init_copies_data_without_its_own_dvc_project(project, tmp_path):
    for name in (".dvc/config", ".dvcignore", "a.csv.dvc", "a.csv"):
        project.write(f"theirs/{name}", table())
    main(["init", str(tmp_path / "new"), "--task", "text", "--data", "theirs", "--encoder", "none"])
    assert [path.name for path in (tmp_path / "new/data/raw/theirs").iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("library", "stages"),
    [
        ("torch", {"embed", "train", "blend", "evaluate"}),
        ("chardet", {"ingest", "normalise", "evaluate"}),
        ("numpy", set(STAGES)),
    ],
)
def test_a_new_version_of_a_library_changes_the_locks_of_its_stages(
    project, monkeypatch, library, stages
):
    before, version = locks("text"), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: f"{version(name).split('+')[0]}+cu130")
    assert not changed(before, "text")
    monkeypatch.setattr(
        metadata, "version", lambda name: "99" if name == library else version(name)
    )
    assert changed(before, "text") == stages


@pytest.mark.parametrize("edited", ["custom/helper.py", "custom/words.txt", "tools/deep.py"])
def test_an_edit_to_what_a_task_uses_changes_every_lock(project, edited):
    project.write("custom/tasks/mine.py", "def late():\n    from custom import helper\n")
    project.write("custom/helper.py", "import tools.deep")
    project.write("tools/deep.py", "import pandas")
    before = locks("mine")
    assert "pandas " in before["ingest"]
    project.write("tools/unused.py", "")
    assert not changed(before, "mine")
    project.write(edited, "import tools.deep, pandas  # edited")
    assert changed(before, "mine") == before.keys()


def test_a_models_helper_reruns_training_alone_and_travels_with_the_model(
    text, tmp_path, monkeypatch
):
    text.write("custom/models/mine.py", MODEL)
    text.write("custom/helper.py", "WIDTH = 2")
    before = locks("text")
    text.write("custom/helper.py", "WIDTH = 3")
    assert changed(before, "text") == {"train", "blend", "evaluate"}

    text.train({"model": "mine", "epochs": 1})
    del sys.modules["custom"], sys.modules["custom.helper"]  # as in another process
    for name in [name for name in sys.modules if name.startswith("stagework_custom_")]:
        del sys.modules[name]
    model = shutil.copytree("models/current/best", tmp_path / "shipped")
    (model / "custom/helper.py").write_text("WIDTH = 3  # edited")
    with pytest.raises(StageworkError, match=r"its own code, .*helper\.py"):
        stagework.load(model)
    monkeypatch.chdir(tmp_path)
    assert len(stagework.load(model, trust_code=True).predict([("a", "b")])) == 1
