"""A wheel in a fresh environment, a project made from it, and the docs' own task in that."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from stagework.cli.main import build_parser, main
from stagework.core.errors import StageworkError
from stagework.core.inputs import StageInputs
from stagework.engine.saved import SavedModel
from tests.projects import REPOSITORY, STAGES, Project
from tests.test_dvc import ran


@pytest.fixture
def installed(tmp_path):
    """An environment with the wheel. It borrows this one's packages, but not its .pth files."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=REPOSITORY,
        check=True,
    )
    venv.create(tmp_path / "env", symlinks=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
    ]
    subprocess.run([*pip, *tmp_path.glob("*.whl")], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return packages, {"PATH": f"{tmp_path}/env/bin:{Path(sys.executable).parent}:/usr/bin:/bin"}


def write_prices(path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.uniform(30, 200, 400), "age": rng.uniform(0, 80, 400)})
    table.assign(
        price=3 * table["area"] + abs(table["age"] - 40) * 4 + rng.normal(0, 5, 400)
    ).to_csv(path, index=False)


def test_a_project_of_ones_own_from_start_to_upgrade(installed, tmp_path):
    packages, path = installed
    write_prices(tmp_path / "houses.csv")
    Project(tmp_path).shell("stagework init mine --data houses.csv", **path)
    project = Project(tmp_path / "mine")
    shutil.copy(REPOSITORY / "docs/examples/prices.py", project.root / "custom/tasks")
    assert "prices: {ingest: {}, " in project.set({"task": "prices"}).shell(
        "dvc repro", fails=True, **path
    )
    project.set(
        {
            "tasks.prices": {
                name: {} for name in ("ingest", "normalise", "chunk", "model", "train", "evaluate")
            }
        }
    )

    assert "stagework paused" in project.shell(
        "dvc repro", fails=True, STAGEWORK_WALLTIME="1s", **path
    )
    assert "Resuming from step 1" in project.shell("dvc repro", **path)
    assert project.metrics()["rmse"] < 12
    assert "rmse" in (project.root / "reports/report.html").read_text()
    project.commit()
    assert ran(project.shell("dvc repro", **path)) == ["library"]

    shutil.copy(REPOSITORY / "docs/examples/linear.py", project.root / "custom/models")
    assert ran(project.shell("dvc exp run -S model=linear", **path)) == [
        "library",
        "train",
        "evaluate",
    ]
    assert "worse" in project.shell("stagework compare main --fail-if-worse", fails=True, **path)
    with pytest.raises(StageworkError, match="trust_code"):
        SavedModel.load(project.root / "models/current/best", torch.device("cpu"))
    assert (
        SavedModel.load(
            project.root / "models/current/best", torch.device("cpu"), trust_code=True
        ).settings.model
        == "linear"
    )

    with (packages / "stagework/engine/loop.py").open("a") as upgraded:
        upgraded.write("# a later release\n")
    assert ran(project.shell("dvc repro split", **path)) == ["library", *STAGES[:2]]


def test_init_sets_the_task_and_overwrites_nothing(tmp_path, capsys):
    project = Project(tmp_path)
    project.write(".gitignore", "mine\n")
    main(["init", str(tmp_path), "--task", "melody", "--data", "toy"])
    assert "Read 40 examples for melody" in project.shell("dvc repro ingest")
    before = project.outputs(["."])
    with pytest.raises(SystemExit):
        main(["init", str(tmp_path), "--task", "text"])
    assert "init overwrites nothing" in capsys.readouterr().err
    assert project.outputs(["."]) == before
    assert before[".gitignore"].startswith(b"mine\n")


def test_own_code_that_dvc_does_not_track_is_refused(project):
    with pytest.raises(StageworkError, match="stagework init"):
        StageInputs("train").check_declared([Path("custom/models/mine.py")])


def test_a_broken_own_file_is_named_by_line(text):
    text.write("custom/models/mine.py", "import torch\ntorch.nope()\n")
    with pytest.raises(StageworkError, match=r"mine\.py, line 2: AttributeError"):
        text.train({"model": "mine"})


def test_help_is_complete_and_imports_nothing_heavy():
    (commands,) = (action.choices for action in build_parser()._actions if action.dest == "command")
    assert all(action.help for parser in commands.values() for action in parser._actions)
    script = f"""
import contextlib, sys
from stagework.cli.main import main
for arguments in [["--version"], *([name, "--help"] for name in {list(commands)})]:
    with contextlib.suppress(SystemExit):
        main(arguments)
assert not {{"torch", "numpy", "dvc", "pydantic"}} & set(sys.modules)
"""
    assert subprocess.check_output(
        [sys.executable, "-c", script], cwd=REPOSITORY, text=True
    ).startswith("stagework 0.")
