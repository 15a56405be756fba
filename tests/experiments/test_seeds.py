"""`compare --seeds`, in a project that `init` made and whose data has since grown."""

import json
import re
import shutil

import pytest

from stagework.core import paths
from tests.projects import Project
from tests.released.fixtures import SECOND, unpack_project

pytestmark = pytest.mark.slow
SETTINGS = (
    "model=bag epochs=2 batch_size=8 tasks.text.normalise.vectors=none tasks.text.model.hidden=16"
)


def reviews(numbers):
    return "text,label\n" + "".join(f"visit {n} had word{n % 4},Mood {n % 4}\n" for n in numbers)


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """On main a model that learns nothing. In the workspace, more data and one that does."""
    folder = Project(tmp_path_factory.mktemp("seeds"))
    folder.write("own.csv", reviews(range(400)))
    options = " ".join(f"-S {setting}" for setting in SETTINGS.split())
    folder.shell(
        f"stagework init mine --task text --data own.csv --encoder none {options} -S lr=1e-9"
    )
    project = Project(folder.root / "mine")
    project.shell("dvc repro")
    project.commit()
    project.write("data/raw/own.csv", reviews(range(419, -1, -1)))
    project.shell("dvc exp run -n learns -S lr=0.02")
    return project


@pytest.fixture
def copy(grown, tmp_path):
    return Project(shutil.copytree(grown.root, tmp_path / "mine", symlinks=True))


def compare(project, arguments):
    log = project.shell(f"stagework compare {arguments} --format json > ../found.json")
    return json.loads((project.root.parent / "found.json").read_text()), log


def state(project):
    files = project.outputs(["data", "models", "reports", "stagework.locks"])
    times = [(project.root / path).stat().st_mtime_ns for path in (paths.PARAMS, paths.LOCK)]
    return files, times, project.shell("git status --porcelain; git stash list; git rev-parse HEAD")


def test_missing_seeds_are_trained_once_and_the_workspace_is_left_alone(copy):
    comparison, _ = compare(copy, "main")
    assert (comparison["about"], comparison["seeds"]) == ("models", {"a": [0], "b": [0]})
    assert (
        0.9 * comparison["examples"]["a"]
        <= comparison["examples"]["compared"]
        < comparison["examples"]["b"]
    )

    copy.shell("dvc exp run -n by-hand -S seed=7 && dvc exp apply learns")
    copy.write("notes.txt", "untracked")
    before = state(copy)
    comparison, log = compare(copy, "main --seeds 3")
    assert re.findall(r"Training seed (\d) of (\w+)", log) == [
        ("1", "main"),
        ("2", "main"),
        ("1", "workspace"),
    ]
    assert "applied to your workspace" not in log
    assert comparison["seeds"] == {"a": [0, 1, 2], "b": [0, 1, 7]}
    assert (comparison["about"], comparison["settings"]) == ("change", {"lr": [1e-9, 0.02]})
    assert comparison["measures"]["accuracy"]["verdict"] == "better"
    assert not any("Warning" in note for note in comparison["notes"])
    assert state(copy) == before
    assert not list(copy.root.glob(".stagework/stagework-*"))

    assert compare(copy, "main --seeds 3") == (comparison, "")
    assert compare(copy, "main learns")[0]["measures"] == comparison["measures"]
    tables = json.loads(copy.shell("stagework summary --format json 2>/dev/null"))
    shown = [table["groups"][0] for table in tables]  # the data grew, so each has a table
    assert [group["test"]["mean"] for group in shown[1:]] == pytest.approx(
        [comparison["measures"]["accuracy"]["a"]], abs=0.03
    )
    assert [len(group["experiments"]) for group in shown] == [3, 3]


def test_an_experiment_gets_seeds_and_a_seed_alone_never_fails(copy):
    copy.shell("git checkout -q . && dvc checkout -q")
    comparison, _ = compare(copy, "learns main --seeds 2")
    assert comparison["seeds"] == {"a": [0, 1], "b": [0, 1]}
    for name in re.findall(r"seed-1-\w+", copy.shell("dvc exp list")):
        pair = [compare(copy, f"{other} {name}")[0] for other in ("main", "learns")]
        (alike,) = (result for result in pair if result["about"] == "seed")
        assert {row["verdict"] for row in alike["measures"].values()} == {"cannot tell"}
        copy.shell(f"stagework compare {alike['a']} {name} --fail-if-worse")


def test_a_stale_workspace_and_a_failing_seed_are_explained(copy):
    copy.write(
        "params.yaml", (text := (copy.root / paths.PARAMS).read_text()).replace("0.02", "0.03")
    )
    output = copy.shell("stagework compare workspace main --seeds 2", fails=True)
    assert "out of date: lr changed" in output
    copy.write("params.yaml", text)
    output = copy.shell("stagework compare main --seeds 2", fails=True, STAGEWORK_DEVICE="abacus")
    assert "seed 1 of main did not finish" in output
    assert "seed-1" not in copy.shell("dvc exp list")


def test_a_revision_of_an_earlier_release_gets_no_seeds_from_newer_code(tmp_path):
    project = unpack_project(SECOND, tmp_path)
    output = project.shell("stagework compare HEAD~1 HEAD --seeds 2", fails=True)
    assert "HEAD~1 is of an earlier release, so no seeds can be added" in output
