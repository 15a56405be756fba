"""A project as a team uses it: queued, shared, reviewed, searched and run under a scheduler."""

import json
import os
import re
import shutil
import signal
from importlib import metadata

import psutil
import pytest
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from stagework.core.errors import StageworkError
from stagework.experiments.tune.space import Choice, Range, check_space, default_space, parse_space
from stagework.project import team_files
from stagework.project.templates import project_params
from tests.experiments.test_seeds import SETTINGS, reviews, state
from tests.projects import REPOSITORY, TASKS, Project, wait_until

slow = pytest.mark.slow
INIT = "stagework init mine --task text --encoder none " + " ".join(
    f"-S {own}" for own in SETTINGS.split()
)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """On main, a model whose rate is too low to learn."""
    folder = Project(tmp_path_factory.mktemp("team"))
    folder.write("my data [1]/own.csv", reviews(range(400)))
    folder.shell(f"{INIT} --data 'my data [1]' -S lr=1e-7")
    project = Project(folder.root / "mine")
    assert not project.shell("git status --porcelain")
    project.shell("dvc repro")
    project.commit()
    return project


@pytest.fixture
def mine(first, tmp_path):
    return Project(shutil.copytree(first.root, tmp_path / "mine", symlinks=True))


@slow
def test_the_whole_round_from_a_queue_to_a_colleagues_verdict(mine, tmp_path):
    mine.shell(f"dvc remote add -d shared {tmp_path}/store && git commit -qam remote")
    mine.shell("dvc exp run --queue -n learns -S lr=0.02 && dvc exp run --queue -n wrong -S lr=-1")
    mine.shell("dvc exp run --run-all > ../queue.log 2>&1")
    summary = mine.shell("stagework summary")
    assert "1 queued run(s) failed, and are not counted: wrong" in summary
    assert "learns" in summary
    mine.shell(
        "dvc push && git switch -qc faster && dvc exp apply learns && git commit -qam faster"
    )
    mine.shell("dvc push && git switch -q main")

    Project(tmp_path).shell("git clone -q --branch faster mine theirs")
    theirs = Project(tmp_path / "theirs")
    assert "Running stage 'train'" not in theirs.shell("dvc pull && dvc repro")
    assert theirs.metrics()["accuracy"] > 0.9
    assert "is better than origin/main" in theirs.shell("stagework compare origin/main --seeds 3")
    theirs.shell("stagework export models/current/best -o ../exported")
    commit = theirs.shell("git rev-parse HEAD").strip()
    assert f"| Commit | {commit} |" in (tmp_path / "exported/README.md").read_text()


@slow
def test_the_workflow_reproduces_a_pull_request_and_posts_the_comparison(mine, tmp_path):
    mine.shell(f"dvc remote add -d shared {tmp_path}/store && git commit -qam remote && dvc push")
    base, outside = mine.shell("git rev-parse HEAD").strip(), Project(tmp_path)
    mine.shell("git switch -qc request && dvc exp run -S lr=0.01 && git commit -qam 'not pushed'")
    mine.set({"lr": 0.02}).commit()
    outside.shell("git clone -q mine runner")
    outside.write(
        "bin/gh", '#!/bin/sh\necho "$1 $2 $3" > ../posted; cat "$5" >> ../posted\n'
    ).chmod(0o755)
    runner = Project(tmp_path / "runner")
    job = YAML(typ="safe").load(runner.root / ".github/workflows/reproduce.yml")["jobs"][
        "reproduce"
    ]
    variables = {
        "BASE": base,
        "NUMBER": "7",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    for step in job["steps"]:
        if "run" in step and step["name"] != "Install":
            runner.shell(f"set -e; PATH={tmp_path}/bin:$PATH\n{step['run']}", **variables)
    posted = (tmp_path / "posted").read_text()
    assert posted == "pr comment 7\n" + (tmp_path / "summary").read_text()
    assert "is better" in posted
    assert "| lr |" in posted


@slow
def test_an_ensemble_takes_the_experiments_that_differ_only_in_seed(mine):
    assert "no two experiments" in mine.shell("stagework ensemble -o ../both", fails=True)
    mine.shell("dvc exp run -n second -S seed=1")
    assert "holds HEAD, second" in mine.shell("stagework ensemble -o ../both")
    cards = sorted(mine.root.parent.glob("both/*/card.json"))
    assert [json.loads(own.read_text())["settings"]["seed"] for own in cards] == [0, 1]


@slow
def test_linked_data_is_not_copied_and_reaches_a_temporary_run(tmp_path):
    outside = Project(tmp_path)
    original = outside.write("large/part/own.csv", reviews(range(200)))
    outside.shell(f"{INIT} --data large --link")
    project = Project(tmp_path / "mine")
    assert (project.root / "data/raw/large/part/own.csv").readlink() == original
    assert not list(project.root.glob(".dvc/cache/*"))
    assert "Read 200 examples" in project.shell("dvc exp run --temp ingest")
    project.shell("dvc repro ingest")
    original.write_text(reviews(range(210)))
    assert "Read 210 examples" in project.shell("dvc repro ingest")


def test_the_requirements_pin_what_is_installed_and_hold_no_password(monkeypatch):
    text = team_files.team_files("mine")["requirements.txt"]
    first, *pins = (Requirement(line) for line in text.splitlines() if not line.startswith("#"))
    assert (first.name, first.extras, bool(first.url)) == ("stagework", {"export", "tune"}, True)
    assert {"torch", "dvc", "scikit-learn", "optuna", "onnxruntime"} <= {pin.name for pin in pins}
    assert "pytest" not in {pin.name for pin in pins}
    assert all(metadata.version(pin.name) in pin.specifier for pin in pins)

    origin = {"url": "https://me:secret@example.org/s.git", "vcs_info": {"commit_id": "abc"}}
    monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda *_: json.dumps(origin))
    assert team_files._stagework_lines() == [
        "stagework[export,tune] @ git+https://example.org/s.git@abc"
    ]


def test_a_clone_over_ssh_is_required_at_an_address_that_a_runner_can_reach(tmp_path, monkeypatch):
    clone = Project(tmp_path)
    clone.shell("git init -q && git commit -qm one --allow-empty")
    clone.shell("git remote add origin git@github.com:us/s.git")
    origin = {"url": tmp_path.as_uri(), "dir_info": {}}
    monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda *_: json.dumps(origin))
    commit = clone.shell("git rev-parse HEAD").strip()
    advice, line = team_files._stagework_lines()
    assert line.endswith(f" @ git+https://github.com/us/s.git@{commit}")
    assert "Push this commit" in advice
    clone.shell("git update-ref refs/remotes/origin/main HEAD")
    assert team_files._stagework_lines() == [line]
    clone.shell("git remote set-url origin git@lab.example:s.git")
    assert "others can reach" in team_files._stagework_lines()[0]


def test_a_space_is_ranges_choices_and_fixed_values():
    given = ["lr=1e-4..1e-2", "epochs=2..5", "model=bag,esim", "a=[1,2]", "b='x,y'", "c=[1],[2,3]"]
    fixed, space = parse_space(given)
    assert fixed == {"a": [1, 2], "b": "x,y"}
    assert space == {
        "lr": Range(1e-4, 1e-2),
        "epochs": Range(2, 5),
        "model": Choice(["bag", "esim"]),
        "c": Choice([[1], [2, 3]]),
    }
    assert (space["lr"].is_logarithmic, space["epochs"].is_logarithmic) == (True, False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("seed=0,1", "cannot be searched"),
        ("split.valid=0.1..0.2", "cannot be searched"),
        ("lr=1..0.1", "should be the lower"),
        ("lr=0..1", "greater than 0"),
        ("train.wait_decay=0..1", "Did you mean 'weight_decay'"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(given, message):
    with pytest.raises(StageworkError, match=message):
        check_space(project_params("text", "toy"), parse_space([given])[1])


@pytest.mark.parametrize("task", TASKS)
def test_the_default_space_is_valid_and_ignores_a_poor_rate(task):
    params = project_params(task, "toy")
    space = default_space(params)
    check_space(params, space)
    assert len(space) == 4
    assert default_space(params.replace("\nlr:", "\nlr: 1e-9")) == space


def search(project, arguments):
    log = project.shell(f"stagework tune {arguments} --format json > ../found.json")
    return json.loads((project.root.parent / "found.json").read_text()), log


@slow
def test_a_search_prunes_survives_a_kill_and_names_a_winner_that_applies(mine):
    space, before = "-S lr=1e-6..1e-1 -S epochs=4", state(mine)
    process = mine.start(f"exec stagework tune --trials 9 {space}")
    wait_until(
        lambda: any(
            "Epoch" in log.read_text() for log in mine.root.glob(".stagework/tune/*/trial-1.log")
        )
    )
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    wait_until(lambda: all(not own.is_running() or own.status() == "zombie" for own in children))

    found, log = search(mine, f"--trials 9 {space}")
    trials = found["trials"]
    assert "Resuming after 1 finished" in log
    assert "Running stage 'chunk'" not in "".join(
        path.read_text() for path in mine.root.glob(".stagework/tune/*/trial-*")
    )
    assert {trial["state"] for trial in trials} == {"finished", "pruned"}
    assert trials[0]["settings"] == {"lr": 1e-7}
    assert trials[found["best"]]["value"] == max(trial["value"] for trial in trials) > 0.9
    assert set(re.findall(r"tune-\w+-\d", mine.shell("dvc exp list"))) == {
        trial["experiment"] for trial in trials
    } - {None}
    assert (mine.root / found["plot"]).read_bytes().startswith(b"\x89PNG")
    assert state(mine) == before
    assert not mine.checkpoints()

    assert "is better" in mine.shell(found["confirm"].replace("--seeds 3", "--seeds 2"))
    mine.shell(found["apply"])
    assert mine.card()["settings"]["lr"] == trials[found["best"]]["settings"]["lr"]
    assert mine.metrics("validation")["accuracy"] == pytest.approx(trials[found["best"]]["value"])
    assert "Running stage 'train'" not in mine.shell("dvc repro")


@slow
def test_a_failed_trial_is_reported_and_the_search_goes_on(mine):
    output = mine.shell("stagework tune --trials 3 -S 'train.trainable=nothing,neither'")
    assert re.search(r"Trial 2 failed: train.trainable: 'n\w+' matches nothing", output)
    assert "No trial beat the present settings" in output


@slow
@pytest.mark.parametrize("everyone", [False, True])
def test_a_job_that_is_signalled_saves_and_exits_with_75(mine, everyone):
    mine.set(
        {"epochs": 5000, "train.early_stopping": "none", "train.checkpoint_every_seconds": 1e6}
    )
    process = mine.start("exec stagework job dvc repro")
    assert any(line.startswith("Epoch 1 ") for line in process.stdout)
    children = psutil.Process(process.pid).children(recursive=True)
    for pid in [process.pid, *(own.pid for own in children if everyone)]:
        os.kill(pid, signal.SIGTERM)
    assert process.wait(60) == 75
    assert mine.checkpoints()


SBATCH = f"PATH=$PWD/.venv/bin:$PATH bash {REPOSITORY}/docs/examples/job.sbatch"


def with_slurm(project):
    srun = (
        '#!/bin/bash\nwhile [[ $1 = --* ]]; do OPTIONS+=" $1"; shift; done; OPTIONS=$OPTIONS "$@"\n'
    )
    project.write(".venv/bin/srun", srun).chmod(0o755)
    project.write(".venv/bin/scontrol", '#!/bin/sh\necho "scontrol $*"\n').chmod(0o755)
    return project


def test_the_slurm_script_lets_the_first_node_finish_whatever_the_others_do(tmp_path):
    project = with_slurm(Project(tmp_path))
    stand_in = 'echo "$PET_NODE_RANK of $PET_NNODES,$OPTIONS: $*"; [ "$PET_NODE_RANK" = 0 ]'
    project.write(".venv/bin/stagework", f"#!/bin/sh\n{stand_in}\n").chmod(0o755)
    slurm = "SLURM_NNODES=3 SLURM_CPUS_PER_TASK=4 SLURM_JOB_END_TIME=9999999999"
    first, *others = project.shell(f"{slurm} {SBATCH}").splitlines()
    options = "--nodes=1 --ntasks=1 --relative={} --cpus-per-task=4".format
    assert first == f"0 of , {options(0)}: job dvc repro baseline"
    assert sorted(others) == [
        f"0 of 3, {options(0)}: job dvc repro",
        *(f"{n} of 3, {options(n)}: job python3 -m stagework.stages train" for n in (1, 2)),
    ]


def test_a_signalled_slurm_script_waits_for_the_checkpoint_and_does_not_requeue(tmp_path):
    project = with_slurm(Project(tmp_path))
    saving = "kill $SCRIPT; sleep 0.2; touch saved; exit 75"
    project.write(".venv/bin/stagework", f"#!/bin/sh\n{saving}\n").chmod(0o755)
    slurm = "SLURM_NNODES=1 SLURM_CPUS_PER_TASK=1 SLURM_JOB_END_TIME=9999999999"
    process = project.start(f"exec env SCRIPT=$$ {slurm} {SBATCH}")
    assert (process.wait(), (tmp_path / "saved").exists(), process.stdout.read()) == (75, True, "")


@slow
def test_the_slurm_script_requeues_a_pause_and_nothing_else(mine):
    with_slurm(mine)

    def submit(seconds):
        slurm = "SLURM_NNODES=1 SLURM_CPUS_PER_TASK=1 SLURM_JOB_ID=42"
        end = f"SLURM_JOB_END_TIME=$(($(date +%s) + {seconds}))"
        output = mine.shell(f"{slurm} {end} {SBATCH}; echo $?")
        return int(output.split()[-1]), "scontrol requeue 42" in output, "Resuming" in output

    mine.set({"lr": 0.01})
    assert submit(2) == (75, True, False)
    assert submit(3600) == (0, False, True)
    mine.set({"lr": -1})
    assert submit(3600) == (255, False, False)


@slow
def test_a_job_starts_after_a_kill_that_emptied_dvcs_locks(tmp_path):
    project = Project(tmp_path)
    project.shell("dvc init -q --no-scm && dvc stage add -n touch -o made touch made")
    project.shell("dvc repro")
    held = (locks := tmp_path / ".dvc/tmp/rwlock").read_bytes()
    project.shell("stagework job true")
    assert locks.read_bytes() == held
    locks.write_bytes(b"")
    assert "corrupted" in project.shell("dvc repro", fails=True)
    assert "up to date" in project.shell("stagework job dvc repro")
