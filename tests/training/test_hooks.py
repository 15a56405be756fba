"""The interface between the trainer and its hooks."""

import pytest
import torch

from stagework.core.errors import Paused
from stagework.training import run
from stagework.training.step import TrainStep
from stagework.training.trainer import Hook, Trainer
from tests.projects import same_weights
from tests.training.breaking import break_off, resume, terminate

EVENTS = [name for name in vars(Hook) if name.startswith(("on_", "before_", "after_"))]


def add_hook(monkeypatch, make):
    def trainer(context, model, hooks, *others):
        return Trainer(context, model, [make(), *hooks], *others)

    monkeypatch.setattr(run, "Trainer", trainer)


def test_a_hook_sees_every_event_in_order(text, monkeypatch):
    seen, hook = [], Hook()
    for event in EVENTS:
        setattr(
            hook, event, lambda trainer, *_, name=event: seen.append((name, trainer.state.step))
        )
    add_hook(monkeypatch, lambda: hook)
    text.train({"train.max_steps": 2, "train.log_every_steps": 2})
    assert seen == [
        ("on_fit_start", 0),
        *((name, 0) for name in ("before_step", "before_forward", "after_backward")),
        ("after_step", 1),
        *((name, 1) for name in ("before_step", "before_forward", "after_backward")),
        *((name, 2) for name in ("after_step", "on_log", "on_validation", "on_fit_end")),
    ]


def test_a_hook_stops_the_run_and_its_state_survives_a_pause(text, monkeypatch, capsys):
    class Budget(Hook):
        name, spent = "budget", torch.zeros(())

        def after_step(self, trainer):
            self.spent = self.spent + 1

        def on_validation(self, trainer, result):
            if self.spent == 20:
                trainer.state.stop_reason = "the budget is spent"

        def state_dict(self):
            return {"spent": self.spent}

        def load_state_dict(self, state):
            self.spent = state["spent"]

    add_hook(monkeypatch, Budget)
    break_off(text, TrainStep, "update", 7, terminate, Paused)
    assert resume(text, step=7).curves()["step"].tolist() == [10, 20]
    assert "the budget is spent" in capsys.readouterr().out


def test_the_trainer_without_hooks_learns_the_same_weights(text):
    expected, context = text.train(), text.context()
    trainer = Trainer(context, context.new_model(), hooks=[])
    trainer.fit()
    assert same_weights(trainer.model.state_dict(), expected)


def test_a_failure_reaches_the_hooks_and_closes_their_resources(text):
    seen = []

    class Failing(Hook):
        def on_fit_start(self, trainer):
            trainer.resources.callback(seen.append, "closed")

        def after_step(self, trainer):
            raise ValueError("no")

        def on_failure(self, trainer, error):
            seen.append(str(error))

    context = text.context()
    with pytest.raises(ValueError, match="no"):
        Trainer(context, context.new_model(), [Failing()]).fit()
    assert seen == ["no", "closed"]


def test_a_run_that_a_hook_stops_between_validations_is_validated_at_its_end(text, monkeypatch):
    class Stop(Hook):
        def after_step(self, trainer):
            if trainer.state.step == 3:
                trainer.state.stop_reason = "enough"

    add_hook(monkeypatch, Stop)
    assert text.run("train").curves()["step"].tolist() == [3]
