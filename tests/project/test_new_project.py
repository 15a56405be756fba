"""A wheel in a fresh environment, a project made from it, and the docs' own task in that."""

import re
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
from ruamel.yaml import YAML

from stagework.cli.main import main
from stagework.config.params import read_yaml
from stagework.core.errors import StageworkError
from stagework.project.templates import project_params
from stagework.serving.saved import SavedModel
from tests.project.test_dvc import ran
from tests.projects import REPOSITORY, SMALL, TASKS, Project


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
    table["town"] = rng.choice(["Ash", "Birch", "Cedar"], 400)
    price = 3 * table["area"] + abs(table["age"] - 40) * 4 + 80 * (table["town"] == "Birch")
    table["price"] = [f"${value:,.2f}" for value in price + rng.normal(0, 5, 400)]
    table["rooms"] = np.where(rng.random(400) < 0.2, np.nan, table["area"] // 25)
    table.loc[table["town"] == "Cedar", "town"] = None
    table.loc[7, "price"] = None
    table.round(2).to_csv(path, index=False)  # pandas' versions round a 17th digit differently


@pytest.mark.slow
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
    assert project.metrics()["baseline"]["mean"]["rmse"] > 100
    assert "predicted against true" in (project.root / "reports/report.html").read_text()
    assert project.table("data/ingested/skipped.csv")["file"].tolist() == ["houses.csv:9"]
    project.commit()
    assert ran(project.shell("dvc repro", **path)) == ["library"]

    shutil.copy(REPOSITORY / "docs/examples/linear.py", project.root / "custom/models")
    assert ran(project.shell("dvc exp run -S model=linear", **path)) == [
        "library",
        "pin",  # which tracks `model`
        "train",
        "blend",
        "evaluate",
    ]
    gate = "stagework compare main --seeds 2 --fail-if-worse"
    assert "is worse than" in project.shell(gate, fails=True, **path)
    with pytest.raises(StageworkError, match="trust_code"):
        SavedModel.load(project.root / "models/current/best", torch.device("cpu"))
    assert (
        SavedModel.load(
            project.root / "models/current/best", torch.device("cpu"), trust_code=True
        ).card["settings"]["model"]
        == "linear"
    )

    with (packages / "stagework/training/trainer.py").open("a") as upgraded:
        upgraded.write("# a later release\n")
    assert ran(project.shell("dvc repro train", **path)) == ["library", "train"]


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


def test_a_broken_own_file_is_named_by_line(text):
    text.write("custom/models/mine.py", "import torch\ntorch.nope()\n")
    with pytest.raises(StageworkError, match=r"mine\.py, line 2: AttributeError"):
        text.train({"model": "mine"})


@pytest.mark.parametrize("task", [*TASKS, None])
def test_init_writes_the_chosen_tasks_section_alone(task):
    written = YAML(typ="safe").load(project_params(task, None))
    assert list(written["tasks"]) == (
        [task] if task else list(read_yaml(REPOSITORY / "params.yaml")["tasks"])
    )


@pytest.mark.slow
def test_switching_the_task_says_what_to_add_and_each_way_works(tmp_path):
    Project(tmp_path).shell("stagework init mine --task text --data toy")
    project = Project(tmp_path / "mine")
    output = project.shell("dvc exp run -S task=melody ingest", fails=True)
    assert "'stagework upgrade' writes them" in output
    project.shell("stagework upgrade")
    assert "Read 40 examples for melody" in project.shell("dvc repro ingest")

    output = project.set({"task": "images"}).shell("dvc repro ingest", fails=True)
    with (project.root / "params.yaml").open("a") as params:
        params.write(re.search(r"add\n(.*\n)", output)[1])
    assert "Read 160 examples for images" in project.shell("dvc repro ingest")


@pytest.mark.slow
def test_a_change_to_the_installed_code_reruns_only_the_stages_that_use_it(installed, tmp_path):
    packages, path = installed
    Project(tmp_path).shell("stagework init mine --task text --data toy", **path)
    project = Project(tmp_path / "mine").set(SMALL["text"])
    project.shell("dvc repro", **path)
    for edited, stages in {
        "config/train.py": ["train", "blend", "evaluate"],
        "music/melody/reader.py": [],
        "stages/split.py": ["split"],
    }.items():
        with (packages / "stagework" / edited).open("a") as upgraded:
            upgraded.write("# a later release\n")
        assert ran(project.shell("dvc repro", **path)) == ["library", *stages]
