"""`compare` refuses results that do not belong to their settings, code or data."""

import shutil

import pytest

from stagework.core.errors import StageworkError
from stagework.experiments.staleness import check_current
from tests.projects import Project
from tests.source_files import table

pytestmark = pytest.mark.slow
MODEL = """from torch import nn
from src.sizes import WIDTH


def build(learner):
    return learner.build("bag")
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = Project(tmp_path_factory.mktemp("stale"))
    folder.write("own/a.csv", table(100))
    options = "-S epochs=1 -S tasks.text.normalise.vectors=none -S tasks.text.model.hidden=16"
    folder.shell(f"stagework init mine --task text --data own --encoder none {options}")
    project = Project(folder.root / "mine").set({"model": "mine"})
    project.write("custom/models/mine.py", MODEL)
    project.write("src/sizes.py", "WIDTH = 1\n")
    project.shell("dvc repro")
    project.commit()
    return project


@pytest.fixture
def copy(trained, tmp_path, monkeypatch):
    project = Project(shutil.copytree(trained.root, tmp_path / "mine", symlinks=True))
    monkeypatch.chdir(project.root)
    return project


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("sed -i 's/^lr:.*/lr: 0.5/' params.yaml", "lr"),
        ("sed -i 's/^split:/split:\\n  seed: 4/' params.yaml", r"split\.seed"),
        ("echo '# more' >> custom/models/mine.py", "custom/models"),
        ("echo 'WIDTH = 2' > src/sizes.py", r"src/sizes\.py"),
        ("echo 'new,a' >> data/raw/own/a.csv && dvc add -q data/raw/own", "data/raw"),
        ("echo 'new,a' >> data/raw/own/a.csv && dvc repro -q split", "data/ingested"),
    ],
)
def test_a_change_since_the_run_is_named_in_the_workspace_and_in_a_commit(copy, change, named):
    copy.shell(change)
    copy.commit()
    check_current("HEAD~1")
    for revision in ("workspace", "HEAD"):
        with pytest.raises(StageworkError, match=f"results in {revision} are out of date.*{named}"):
            check_current(revision)


def test_what_no_result_depends_on_may_change(copy):
    copy.set({"tasks.images.model.width": 8}).write("notes.md", "ideas")
    copy.commit()
    assert "No setting differs" in copy.shell("stagework compare HEAD")


def test_the_command_fails_and_another_branchs_results_do_not_pass_for_these(copy):
    copy.shell("dvc exp run -S lr=0.1 && git checkout -q .")
    assert "dvc checkout" in copy.shell("stagework compare main --fail-if-worse", fails=True)
