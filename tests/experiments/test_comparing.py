"""`compare`, `summary`, and sharing results through a remote."""

import contextlib
import json
import re
import shutil

import pytest

from stagework.cli.main import main
from tests.projects import SMALL, Project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """A weak model on main, `majority` as `floor`, and a good one as `good`, also checked out."""
    project = Project.create(tmp_path_factory.mktemp("compared"))
    project.set({**SMALL["text"], "task": "text", "data": "toy", "epochs": 1}).under_dvc().shell(
        "dvc repro"
    )
    project.commit()
    project.shell("dvc exp run --temp -n floor -S model=majority")
    project.shell("dvc exp run -n good -S lr=0.01 -S epochs=10")
    return project


def run(project, capsys, *arguments, code=0):
    with (
        contextlib.chdir(project.root),
        pytest.raises(SystemExit) if code else contextlib.nullcontext() as stop,
    ):
        main(arguments)
    assert not code or stop.value.code == code
    output = capsys.readouterr()
    return output.out + output.err


def test_a_real_gain_is_called_better_and_nothing_is_touched(compared, capsys):
    before = compared.shell("git status --porcelain --ignored"), compared.outputs()
    assert "--seeds 3" in run(compared, capsys, "compare", "main")
    comparison = json.loads(
        run(compared, capsys, "compare", "floor", "--format", "json", "--fail-if-worse")
    )
    assert comparison["settings"]["model"] == ["majority", "decomposable"]
    accuracy = comparison["measures"]["accuracy"]
    assert accuracy["verdict"] == "better"
    assert accuracy["b"] == pytest.approx(compared.metrics()["accuracy"], abs=1e-6)
    assert 0 < accuracy["low"] < accuracy["difference"] < accuracy["high"]
    assert (comparison["fixed"]["count"] - comparison["broken"]["count"]) / 90 == pytest.approx(
        accuracy["difference"]
    )
    assert " | The " in comparison["fixed"]["examples"][0]["about"]
    assert (compared.shell("git status --porcelain --ignored"), compared.outputs()) == before


def test_worse_can_fail_and_equal_cannot_be_told(compared, capsys):
    markdown = run(
        compared,
        capsys,
        "compare",
        "good",
        "floor",
        "--format",
        "markdown",
        "--fail-if-worse",
        code=3,
    )
    assert "| accuracy | " in markdown
    assert "| worse |" in markdown
    assert r" \| The " not in markdown  # which is posted, so it quotes no example unasked
    quoting = ("compare", "good", "HEAD", "--format", "markdown", "--examples", "3")
    assert r" \| The " in run(compared, capsys, *quoting)
    table = run(compared, capsys, "compare", "good", "--measure", "macro_f1")
    assert "No setting differs" in table
    assert table.startswith("Cannot tell workspace from good: macro_f1")
    assert "0.0000 to" not in table


def test_what_cannot_be_compared_is_explained(compared, capsys, tmp_path):
    assert "'nowhere' is no branch" in run(compared, capsys, "compare", "nowhere", code=1)
    other = Project(shutil.copytree(compared.root, tmp_path / "other"))
    other.set({"task": "melody", "model": None, **SMALL["melody"], "epochs": 1}).shell("dvc repro")
    assert "the test sets differ" in run(other, capsys, "compare", "main", code=1)
    shutil.rmtree(other.root / ".dvc/cache")
    assert "dvc fetch" in run(other, capsys, "compare", "main", code=1)


def test_a_second_clone_evaluates_and_compares_without_training(compared, capsys, tmp_path):
    first = Project(shutil.copytree(compared.root, tmp_path / "first"))
    first.shell(f"dvc remote add -d shared {tmp_path}/remote")
    first.commit()
    first.shell("dvc push && git clone -q . ../second")
    second = Project(tmp_path / "second")
    output = second.shell(
        "dvc pull && dvc repro && dvc repro -sf evaluate && git status --porcelain"
    )
    assert output.count("Running stage") == 2  # library, and evaluate
    assert second.outputs() == first.outputs()
    assert "not in the cache" in run(second, capsys, "compare", "HEAD~1", code=1)
    first.shell(f"dvc remote add --local -d shared {tmp_path}/remote && dvc push --all-commits")
    assert "the same 90 examples" in run(second, capsys, "compare", "HEAD~1")


def test_summary_averages_seeds_and_ranks_by_validation(compared, capsys, tmp_path):
    project = Project(shutil.copytree(compared.root, tmp_path / "seeds"))
    first = project.metrics()["accuracy"]
    project.shell("dvc exp run -n again -S seed=1")
    second = project.metrics()["accuracy"]
    (ranking,) = json.loads(run(project, capsys, "summary", "--format", "json"))
    best, *weak = ranking["groups"]
    assert best["experiments"] == ["good", "again"]
    assert sorted(group["experiments"] for group in weak) == [["floor"], ["main"]]
    assert best["settings"] == {"model": "decomposable", "lr": 0.01, "epochs": 10}
    assert best["test"] == pytest.approx(
        {"mean": (first + second) / 2, "deviation": abs(first - second) / 2**0.5}, abs=2e-6
    )
    assert ranking["missing"][0]["command"] == "stagework grid --from main -S seed=1"
    project.commit()
    project.shell("git branch first HEAD~1 && dvc exp run -n later -S seed=2")
    project.shell("stagework grid --from first -S seed=1")  # an ancestor of that experiment
    (ranking,) = json.loads(project.shell("stagework summary first --format json 2>/dev/null"))
    assert sorted(len(group["experiments"]) for group in ranking["groups"]) == [1, 2, 2]
    assert re.search(r"lr=0.01, epochs=10 +3 ", run(project, capsys, "summary"))
