"""The real `dvc` command, in scratch repositories."""

import io
import json
import os
import re
import shutil
import signal
import sys
import venv

import pandas as pd
import pytest

from stagework.config.params import read_yaml
from tests.projects import REPOSITORY, SMALL, STAGES, Project, wait_until

pytestmark = pytest.mark.slow

EVERYTHING = ("data", "models", "reports")


def ran(output):
    return re.findall(r"Running stage '(\w+)'", output)


def reran(output):
    """Without `library`, which always runs."""
    return [stage for stage in ran(output) if stage != "library"]


@pytest.fixture(scope="session")
def reproduced(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("reproduced"))
    small = {key: value for task in SMALL.values() for key, value in task.items()}
    project.set({**small, "task": "text", "data": "toy", "model": None, "batch_size": 64})
    project.under_dvc()
    assert reran(project.shell("dvc repro")) == list(STAGES)
    project.commit()
    return project


@pytest.fixture
def repository(reproduced, tmp_path):
    return Project(shutil.copytree(reproduced.root, tmp_path / "copy"))


def test_a_second_repro_runs_nothing_and_a_forced_one_gives_the_same_bytes(repository):
    before = repository.outputs(EVERYTHING)
    assert reran(repository.shell("dvc repro")) == []
    assert reran(repository.shell("dvc repro -f")) == list(STAGES)
    assert repository.outputs(EVERYTHING) == before
    assert repository.shell("git status --porcelain") == ""


def test_a_new_rate_or_model_prepares_no_data_and_an_old_one_comes_from_the_cache(repository):
    before = repository.outputs()
    assert reran(repository.shell("dvc exp run -S lr=1e-5")) == ["train", "blend", "evaluate"]
    assert repository.card()["settings"]["lr"] == 1e-5
    assert reran(repository.shell("dvc exp run -S lr=null")) == []
    assert repository.outputs() == before

    models = repository.root / "stagework/supervised/text/models.py"
    models.write_text(models.read_text().replace("nn.ReLU(inplace=True)", "nn.Tanh()"))
    assert reran(repository.shell("dvc repro")) == ["train", "blend", "evaluate"]
    page = repository.root / "stagework/report/page.html"
    page.write_text(page.read_text() + "<!-- reworded -->")
    assert reran(repository.shell("dvc repro")) == ["evaluate"]


def test_temporary_and_queued_experiments_leave_the_workspace_alone(repository):
    before = repository.outputs()
    repository.shell("dvc exp run --temp -n other -S task=orchestration")
    repository.shell("dvc exp run --queue -S model=bag -S lr=0.01,0.02 && dvc exp run --run-all")
    rows = repository.shell("dvc exp show --csv")
    repository.shell("dvc queue stop")
    assert repository.outputs() == before
    # A failed run is listed with its settings too, so look for each one's own results.
    table = pd.read_csv(io.StringIO(rows))
    losses = table[table["lr"].isin([0.01, 0.02])]["text.loss"].dropna()
    assert losses.nunique() == 2
    metrics = json.loads(
        repository.shell(
            "git show $(git for-each-ref 'refs/exps/*/*/other' "
            "--format='%(objectname)'):reports/metrics.json"
        )
    )
    assert (
        metrics["orchestration"]["accuracy"]
        > metrics["orchestration"]["baseline"]["random"]["accuracy"]
    )


def test_metrics_and_plots_diff_against_main(repository):
    repository.shell("git switch -qc faster")
    repository.set({"lr": 0.005, "tasks.text.model.hidden": 64}).shell("dvc repro")
    repository.commit()
    change = json.loads(repository.shell("dvc metrics diff main --json"))
    assert change["reports/metrics.json"]["text.accuracy"]["diff"] > 0
    assert "WARNING" not in repository.shell("dvc plots diff main")
    page = (repository.root / "dvc_plots/index.html").read_text()
    assert all(
        word in page
        for word in ('"rev": "main"', '"rev": "workspace"', "valid_loss", "confusion.png")
    )


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("task=nope", "there is no task 'nope'. Choose from: .*orchestration"),
        ("lr=abc", "lr is 'abc', but it should be a valid number"),
        ("+train.patiense=2", "train.patiense is not a setting. Did you mean 'patience'"),
        ("+learning_rate=2", "learning_rate is not a setting"),
        ("data=data/raw/absent", "data/raw/absent does not exist"),
        ("data=data/raw/empty", "data/raw/empty is empty"),
    ],
)
def test_a_mistake_gets_one_message(repository, option, expected):
    (repository.root / "data/raw/empty").mkdir()
    output = repository.shell(f"dvc exp run -S {option}", fails=True)
    assert output.count("stagework error") == 1
    assert re.search(expected, output)
    assert len(reran(output)) <= 1


def test_an_environment_that_is_not_activated_is_named(repository, tmp_path):
    venv.create(tmp_path / "bare")
    dvc = os.path.join(os.path.dirname(sys.executable), "dvc")
    output = repository.shell(
        f"{dvc} repro -f", fails=True, PATH=f"{tmp_path}/bare/bin:/usr/bin:/bin"
    )
    assert ". .venv/bin/activate" in output


def test_an_edit_during_a_stage_fails_it_and_is_not_cached(repository):
    repository.set(
        {"epochs": 40, "train.early_stopping": "none", "train.checkpoint_every_steps": 5}
    )
    lock = read_yaml(repository.root / "dvc.lock")["stages"]["train"]
    process = repository.start("dvc repro")
    wait_until(repository.checkpoints)
    os.killpg(process.pid, signal.SIGSTOP)
    repository.set({"lr": 0.5})
    os.killpg(process.pid, signal.SIGCONT)
    output = process.communicate()[0]
    assert process.returncode
    assert "lr in params.yaml changed while 'train' ran" in output
    assert read_yaml(repository.root / "dvc.lock")["stages"]["train"] == lock


def test_a_run_survives_a_pause_and_every_kind_of_kill(repository):
    repository.set(
        {"epochs": 60, "train.early_stopping": "none", "train.checkpoint_every_steps": 7}
    )
    unbroken = Project(shutil.copytree(repository.root, repository.root.with_name("unbroken"))).run(
        "train"
    )

    output = repository.shell("dvc repro train", fails=True, STAGEWORK_WALLTIME="1s")
    assert "STAGEWORK_WALLTIME is near" in output
    kills = [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGTERM)]
    for kill, number in kills:
        earlier = repository.checkpoints()
        process = repository.start("dvc repro train", SHELL="/bin/sh")
        wait_until(lambda earlier=earlier: repository.checkpoints() != earlier)
        kill(process.pid, number)
        output = process.communicate()[0]  # ends only once an orphaned stage has ended too
        assert process.returncode
        assert "Resuming from step" in output
        assert ("stagework paused" in output) == (number != signal.SIGKILL)
    assert "Resuming from step" in repository.shell("dvc repro blend")
    assert repository.outputs() == unbroken.outputs()
    assert not list(repository.root.glob(".stagework/runs/*"))


def test_ignored_data_reaches_a_temporary_run_once_it_is_added(repository):
    shutil.copytree(repository.root / "data/ingested/toy", repository.root / "data/raw/mine")
    command = "dvc exp run --temp -S data=data/raw/mine split"
    assert "dvc add data/raw/mine" in repository.shell(command, fails=True)
    repository.shell("dvc add -q data/raw/mine")
    repository.commit()
    assert "Read 780 examples" in repository.shell(command)


def test_make_repro_works_outside_git(repository):
    shutil.rmtree(repository.root / ".git")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(REPOSITORY / name, repository.root)
    repository.write(".venv/.ready", "")
    for name in os.listdir(sys.prefix):
        if name != ".ready":
            (repository.root / ".venv" / name).symlink_to(os.path.join(sys.prefix, name))
    output = repository.shell("make repro")
    assert "Stage 'evaluate' didn't change" in output
    assert reran(output) == []
