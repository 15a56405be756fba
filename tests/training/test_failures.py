from pathlib import Path

import pytest
import safetensors.torch
import torch

from stagework.core.errors import StageworkError
from stagework.serving.saved import SavedModel
from stagework.training.hooks.losses import LossTracker
from stagework.training.step import TrainStep
from tests.projects import same_weights


def before_step(monkeypatch, step, action):
    original = TrainStep.backward

    def backward(self, number, *more):
        if number + 1 == step:
            action(self.model)
        return original(self, number, *more)

    monkeypatch.setattr(TrainStep, "backward", backward)


def overflow(model):
    model.compare[1].weight.data.fill_(3e38)


def spoil_gradient(model):
    model.attend[4].bias.register_hook(lambda gradient: gradient * torch.nan)


def test_a_non_finite_loss_is_traced_dumped_and_leaves_the_best_model(text, monkeypatch):
    first_epoch = text.train({"train.snapshot_every_epochs": 1}, "snapshots/epoch_1")
    before_step(monkeypatch, 14, overflow)
    with pytest.raises(
        StageworkError, match=r"'xent' is not finite at step 14.* the output of compare\.1\."
    ):
        text.run("train")
    assert same_weights(text.weights("best"), first_epoch)

    (folder,) = text.root.glob(".stagework/runs/*/failure")
    assert (folder / "best/weights.safetensors").read_bytes() == Path(
        "models/current/best/weights.safetensors"
    ).read_bytes()
    batch = safetensors.torch.load_file(folder / "batch.safetensors")
    assert same_weights(batch, text.context().loader().whole(13))
    assert not SavedModel.load(folder / "model", torch.device("cpu")).model(batch).isfinite().all()


@pytest.mark.parametrize("at_once", [True, False], ids=["on a CPU", "as on a GPU"])
def test_a_non_finite_gradient_is_named_and_never_saved(text, monkeypatch, at_once):
    monkeypatch.setattr(
        LossTracker, "on_fit_start", lambda self, _: setattr(self, "checks_each_step", at_once)
    )
    before_step(monkeypatch, 5, spoil_gradient)
    with pytest.raises(
        StageworkError, match=r"gradient of attend\.4\.bias is not finite at step 5"
    ):
        text.train({"train.checkpoint_every_steps": 4})
    (checkpoint,) = text.checkpoints()
    assert all(value.isfinite().all() for value in safetensors.torch.load_file(checkpoint).values())


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_debug_keeps_the_latest_batches_and_detects_anomalies(text, monkeypatch):
    before_step(monkeypatch, 12, overflow)
    with pytest.raises(
        StageworkError, match=r"gradient from '\w+Backward0' is not finite at step 12"
    ):
        text.train({"train.debug": True})
    dumps = {path.stem for path in text.root.glob(".stagework/runs/*/batches/*")}
    assert dumps == {f"step-{step}" for step in range(3, 13)}


def test_running_out_of_memory_gets_advice(text, monkeypatch):
    before_step(monkeypatch, 2, lambda model: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(StageworkError, match=r"out of memory.*train\.accumulate"):
        text.run("train")


@pytest.mark.parametrize("name", ["DEVICE", "PROCESSES", "WALLTIME"])
def test_a_bad_variable_is_named(text, monkeypatch, name):
    monkeypatch.setenv(f"STAGEWORK_{name}", "plenty")
    with pytest.raises(StageworkError, match=f"STAGEWORK_{name} is 'plenty'"):
        text.run("train")
