import json
import re
from pathlib import Path

import safetensors.torch

from stagework.cli.main import main
from stagework.training.step import TrainStep
from tests.training.breaking import logged_steps


def test_the_log_shows_layers_speed_and_revision(text, capsys):
    text.shell("git init -q")
    text.commit()
    revision = text.shell("git rev-parse --short=10 HEAD").strip()
    parameters = sum(weight.numel() for weight in text.train().values())
    output = capsys.readouterr().out
    assert re.search(r"classify\.6 +Linear +\[64, 3\] +51 +51", output)
    assert re.search(f"total +{parameters:,}", output)
    assert all(
        words in output for words in (revision, "examples/s", "ETA", "waiting for data", "lr=0.001")
    )


def test_events_are_readable_while_the_run_goes_on(text, monkeypatch):
    seen, update = [], TrainStep.update
    monkeypatch.setattr(
        TrainStep,
        "update",
        lambda *given: (seen.append(logged_steps(text, "train/grad_norm")), update(*given)),
    )
    text.train({"train.log_every_steps": 4})
    assert seen[9] == [4, 8]


def test_weights_are_drawn_on_request(text):
    text.train({"train.plot_weights": True})
    assert Path("models/current/weights.png").read_bytes().startswith(b"\x89PNG")


def test_watch_waits_validates_each_checkpoint_and_ends_with_the_run(text, monkeypatch):
    safetensors.torch.save_file(text.train({"lr": 0.01}), "models/pretrained/old.safetensors")
    # Checkpoints leave the frozen part out, so the watcher must load it.
    text.set({"train.init_from": "old.safetensors", "train.trainable": "^(compare|classify)"})
    watcher = text.with_code().start("python -m stagework.cli watch")
    assert "Waiting for a training" in watcher.stdout.readline()
    lines, update = [], TrainStep.update

    def wait_for_the_watcher(train_step, record, rate):
        while record.step % 10 == 0:
            if not (line := watcher.stdout.readline()).startswith("Loaded"):
                lines.append(line)
                break
        update(train_step, record, rate)

    monkeypatch.setattr(TrainStep, "update", wait_for_the_watcher)
    text.train(
        {"train.checkpoint_every_steps": 10, "train.average": "ema", "train.weight_norm": True}
    )
    assert "The run has ended" in watcher.communicate(timeout=60)[0]
    assert watcher.returncode == 0
    assert "Waiting for a checkpoint" in lines[0]
    assert len(lines) == 3
    for line, (_, row) in zip(lines[1:], text.curves()[1:].iterrows(), strict=False):
        assert line.startswith(
            f"Step {row['step']:.0f}  valid  accuracy {row['valid_accuracy']:.4f}"
        )


def test_profile_writes_a_trace_of_the_steps(text):
    main(["profile", "--steps", "2", "--output", "trace.json"])
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "forward and backward" for event in events) == 2
