"""Unfinished work stays until the user deletes it."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from stagework.core.errors import Paused, StageworkError
from stagework.training.checkpoint import files, run_folder
from stagework.training.step import TrainStep
from tests.released.fixtures import FIRST
from tests.training.breaking import Killed, break_off, kill, resume, terminate


def test_state_lies_in_the_real_workspace(text, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    break_off(text, TrainStep, "update", 5, terminate, Paused)
    (described,) = tmp_path.glob(".stagework/runs/*/run.json")
    assert json.loads(described.read_text())["root"] == str(text.root)


def test_two_runs_cannot_share_a_state(project, monkeypatch):
    monkeypatch.setattr(run_folder, "_LOCK_WAIT_SECONDS", 0)
    with run_folder.claim("key", {}) as folder:
        with pytest.raises(StageworkError, match="another run"), run_folder.claim("key", {}):
            pass
        assert folder.exists()


def make_old(folder):
    os.utime(folder, (time.time() - 400 * 86400,) * 2)


def test_a_paused_run_is_kept_however_old_and_large(text, capsys):
    break_off(text, TrainStep, "update", 5, terminate, Paused)
    (paused,) = run_folder.runs_folder().iterdir()
    (events,) = run_folder.events_folder().iterdir()
    with (paused / "large").open("wb") as sparse:
        sparse.truncate(6 * 10**9)
    for folder in (paused, events):
        make_old(folder)

    text.train({"seed": 1})
    assert re.search(
        rf"1 other unfinished run.* 6,000.\d MB .*: {paused.name}\. Delete", capsys.readouterr().out
    )
    assert events.exists()
    resume(text.set({"seed": 0}), step=5)


def test_only_empty_run_folders_and_finished_runs_old_events_are_deleted(project):
    project.write(".stagework/runs/empty/run.json", "{}")
    project.write(".stagework/runs/failed/failure/batch.safetensors", "work")
    for name in ("old-done", "recent-done", "old-failed"):
        events = project.write(f".stagework/tensorboard/{name}/events", "").parent
        if name.startswith("old"):
            make_old(events)
    with run_folder.claim("starting", {}), run_folder.claim("another", {}):
        runs = {folder.name for folder in run_folder.runs_folder().iterdir()}
    assert runs == {"starting", "another", "failed"}
    assert {folder.name for folder in events.parent.iterdir()} == {"recent-done", "old-failed"}


def test_a_damaged_checkpoint_is_set_aside(project):
    damaged = project.write("run/checkpoint-00000001-0123.safetensors", "half")
    assert files.load_newest(damaged.parent) is None
    assert damaged.with_suffix(".damaged").read_text() == "half"


def test_a_run_that_was_paused_before_an_upgrade_is_resumed_as_the_log_says(text, capsys):
    unbroken = text.with_code().run("train").outputs()
    break_off(text, TrainStep, "update", 5, terminate, Paused)
    text.write("stagework/training/trainer.py", "# a later release")
    text.run("library")
    break_off(text, TrainStep, "update", 1, kill, Killed)
    advice = r"continue that one:\n  (.*) && dvc exp run -S \+\+(\S+)=(\S+)"
    ((command, key, value),) = re.findall(advice, capsys.readouterr().out)
    subprocess.run(command, shell=True, check=True)
    found = text.set({key: value}).run("train").outputs()
    assert "at its step 5, with its optimiser" in capsys.readouterr().out
    weights, curves = "models/current/last/weights.safetensors", "reports/curves.csv"
    assert found[weights] == unbroken[weights]
    assert found[curves].splitlines()[-1] == unbroken[curves].splitlines()[-1]


def test_a_run_on_other_chunks_is_not_offered(text, capsys):
    break_off(text, TrainStep, "update", 5, terminate, Paused)
    text.write("data/chunks/valid.h5", Path("data/chunks/test.h5").read_bytes())
    break_off(text, TrainStep, "update", 1, kill, Killed)
    output = capsys.readouterr().out
    assert "1 other unfinished run" in output
    assert "continue that one" not in output


def test_a_run_of_the_first_release_is_offered(text, capsys):
    settings = json.loads((FIRST / "text/model/card.json").read_text())["settings"]
    text.write(".stagework/runs/old/run.json", json.dumps({"root": ".", "settings": settings}))
    text.write(".stagework/runs/old/checkpoint-1-0.safetensors", "work")
    text.write("params.yaml", (FIRST / "text/params.yaml").read_bytes())
    break_off(text, TrainStep, "update", 1, kill, Killed)
    assert "old has these settings" in capsys.readouterr().out
