import errno
from pathlib import Path

import pytest

from stagework.core.errors import Paused, StageworkError, explained
from stagework.core.interrupts import parse_duration
from stagework.evaluation.loss import Loss
from stagework.targets.masks.target import MaskTarget
from stagework.training.checkpoint import files, run_folder
from stagework.training.hooks.losses import LossTracker
from stagework.training.outputs import OutputWriter
from stagework.training.step import TrainStep
from stagework.training.validation import Validator
from tests.projects import TASKS
from tests.training.breaking import Killed, break_off, kill, logged_steps, resume, terminate

# Every kind of state at once. Ten steps make an epoch, and the second optimiser starts at step 21.
BUSY = {
    "epochs": 5,
    "train.optimiser": [
        {"name": "adamw", "patience": 1, "min_delta": 9},
        {"name": "sgd", "momentum": 0.9},
    ],
    "train.average": "ema",
    "train.plateau_patience": 1,
    "train.min_delta": 9,
    "train.keep_best": ["loss"],
    "train.snapshot_every_epochs": 2,
    "train.weight_norm": True,
    "train.validate_train_sample": 300,
    "train.checkpoint_every_steps": 3,
    "train.log_every_steps": 2,
    "tasks.text.train.symmetric_labels": ["contradiction"],
}


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(("action", "error"), [(kill, Killed), (terminate, Paused)])
@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [
        pytest.param(TrainStep, "update", 15, id="mid-epoch"),
        pytest.param(TrainStep, "update", 30, id="at an epoch's end"),
        pytest.param(TrainStep, "update", 31, id="just after it"),
        pytest.param(TrainStep, "update", 22, id="after the optimiser switch"),
        pytest.param(TrainStep, "update", 50, id="at the last step"),
        pytest.param(Loss, "per_example", 25, id="during validation"),
        pytest.param(Path, "replace", 5, id="during a save"),
    ],
)
def test_a_broken_run_ends_with_the_same_bytes(text, capsys, owner, method, call, action, error):
    unbroken = text.set(BUSY).run("train").outputs()
    assert "Switching from adamw to sgd" in capsys.readouterr().out
    break_off(text, owner, method, call, action, error)
    assert not Path("models/trained").exists()
    assert resume(text).outputs() == unbroken
    assert logged_steps(text, "train/loss") == list(range(2, 51, 2))
    assert logged_steps(text, "valid/accuracy") == [10, 20, 30, 40, 50]
    assert not list(run_folder.runs_folder().iterdir())


@pytest.mark.parametrize("more", [{}, {"train.average": "ema", "train.weight_norm": True}], ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_every_task_resumes_exactly(prepared, task, more):
    project = prepared(task).set({"train.checkpoint_every_steps": 2, "train.accumulate": 2, **more})
    unbroken = project.run("train").outputs()
    break_off(project, TrainStep, "update", 6, kill, Killed)
    assert resume(project, step=4).outputs() == unbroken


@pytest.mark.parametrize(
    "settings",
    [
        *({"train.optimiser": name} for name in ("adam", "adagrad", "adadelta", "rmsprop", "muon")),
        {"train.precision": "fp16"},
        {"train.parameter_groups": {"match": "^words", "lr": 0.02, "weight_decay": 1}},
        {"train.patience": 2, "train.min_delta": 9, "epochs": 9},
    ],
    ids=str,
)
def test_each_optimiser_the_scaler_and_the_stopper_resume_exactly(text, settings):
    unbroken = text.set(settings).run("train").outputs()
    break_off(text, TrainStep, "update", 24, terminate, Paused)
    assert resume(text, step=24).outputs() == unbroken


@pytest.mark.parametrize("call", [4, 23], ids=["in a checkpoint", "in the outputs"])
def test_a_full_disk_gets_a_message_and_loses_nothing(text, capsys, call):
    unbroken = text.set(BUSY).run("train").outputs()
    error = break_off(text, Path, "replace", call, fill_disk, OSError)
    with pytest.raises(SystemExit), explained():
        raise error
    assert "the disk is full" in capsys.readouterr().err
    assert not list(text.root.rglob("*.partial"))
    assert resume(text).outputs() == unbroken


def test_a_damaged_checkpoint_falls_back_to_the_one_before(text, capsys):
    unbroken = text.set(BUSY).run("train").outputs()
    break_off(text, TrainStep, "update", 17, kill, Killed)
    _, newest = text.checkpoints()
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    assert resume(text, step=12).outputs() == unbroken
    assert "is damaged. Falling back to the checkpoint before it" in capsys.readouterr().out


def test_a_newer_checkpoint_is_refused_and_kept(text, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 99)
        break_off(text, TrainStep, "update", 5, terminate, Paused)
    with pytest.raises(StageworkError, match="format version 99"):
        text.run("train")
    assert text.checkpoints()


def test_checkpoints_come_by_time_too(text):
    text.set({"train.checkpoint_every_seconds": 1e-9})
    break_off(text, LossTracker, "after_backward", 5, kill, Killed)
    assert files.read_checkpoint(text.checkpoints()[-1])["step"] == 4


@pytest.mark.parametrize("change", ["settings", "code", "data"])
def test_a_change_starts_afresh_and_keeps_the_old_state(text, capsys, change):
    break_off(text.run("library"), TrainStep, "update", 5, terminate, Paused)
    if change == "settings":
        text.set({"seed": 1})
    elif change == "code":
        text.write("stagework.locks/train.lock", "sha256 of other code")
    else:
        text.write("data/chunks/valid.h5", Path("data/chunks/test.h5").read_bytes())
    text.run("train")
    assert "Resuming" not in capsys.readouterr().out
    assert len(text.checkpoints()) == 1


def test_even_too_short_a_wall_time_gets_there_in_the_end(text, monkeypatch):
    unbroken = (
        text.set({"train.max_steps": 4, "train.validate_every_steps": 2}).run("train").outputs()
    )
    monkeypatch.setenv("STAGEWORK_WALLTIME", "0.1s")
    pauses = 0
    while pauses < 10:
        try:
            text.run("train")
            break
        except Paused:
            pauses += 1
    assert 4 <= pauses < 10
    assert text.outputs() == unbroken


def test_durations():
    seconds = {"90s": 90, "11h": 39600, "1h 30m": 5400, "01:02:03": 3723, "1-00:00:05": 86405}
    assert {text: parse_duration(text) for text in seconds} == seconds
    with pytest.raises(StageworkError, match="like 90s"):
        parse_duration("90")


def test_a_signal_while_the_outputs_are_written_keeps_the_state(text):
    break_off(text, OutputWriter, "write", 1, terminate, Paused)
    resume(text, step=30)


def test_a_slow_validation_is_preceded_by_a_save(text, monkeypatch):
    monkeypatch.setattr("stagework.training.hooks.validation._LONG_SECONDS", 0)
    break_off(text, Validator, "measure", 2, kill, Killed)
    assert files.read_checkpoint(text.checkpoints()[-1])["step"] == 20


def test_a_signal_breaks_off_a_pass_over_whole_scans(prepared, monkeypatch):
    project = prepared("volumes")
    expected, finished = project.run("train").outputs(), []
    segment = MaskTarget.segment

    def signalled(*arguments):
        terminate()
        finished.append(segment(*arguments))

    with monkeypatch.context() as patch, pytest.raises(Paused):
        patch.setattr(MaskTarget, "segment", signalled)
        project.run("train")
    assert not finished
    assert resume(project).outputs() == expected
