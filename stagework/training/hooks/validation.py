"""Decide when to validate, and tell the other hooks the result."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import nn

from stagework.evaluation.scoring import ScoringStopped
from stagework.pretrained.model import encoders_of
from stagework.task import Calibration
from stagework.training.hooks.checkpointing import Checkpointing, is_snapshot_due
from stagework.training.hooks.losses import LossTracker
from stagework.training.initialise import set_training
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult, Validator

Scores = TypeVar("Scores")

_LONG_SECONDS = 10.0


class Validation(Hook):
    name = "validation"

    def __init__(
        self, validator: Validator, losses: LossTracker, checkpointing: Checkpointing
    ) -> None:
        self.validator, self._losses, self._checkpointing = validator, losses, checkpointing

    def on_fit_start(self, trainer: Trainer) -> None:
        self._validate_if_due(trainer)  # a checkpoint may precede its step's validation

    def after_step(self, trainer: Trainer) -> None:
        self._validate_if_due(trainer)

    def _is_due(self, trainer: Trainer) -> bool:
        state, train, history = trainer.state, trainer.settings, self.validator.history
        if history and history[-1].step == state.step:
            return False
        if state.is_finished or (train.continue_from and not history):
            return True
        if state.step == 0:
            return train.starts_trained or encoders_of(trainer.model).starts_as_probe
        if trainer.context.learner.needs_calibration and is_snapshot_due(trainer):
            return True  # a snapshot needs a calibration of its own
        every = train.validate_every_steps or train.validate_every_epochs * state.steps_per_epoch
        return state.step % every == 0

    def _validate_if_due(self, trainer: Trainer) -> None:
        state = trainer.state
        if not self._is_due(trainer):
            return
        self._losses.read()  # a bad step must be named before its weights are scored
        model = trainer.evaluated_model
        encoders = encoders_of(model)
        if encoders.starts_as_probe and not (state.step or trainer.settings.starts_trained):
            model = encoders.probe()  # which spares a pass of the encoder
        sets, calibration = self.measure(trainer, model)
        training = {}
        if state.step:
            training = {"lr": trainer.lr, **self._losses.take_means("curves")}
        result = ValidationResult(state.step, state.epoch, training, sets, calibration)
        self.validator.record(result, trainer.evaluated_model)
        trainer.call_hooks("on_validation", result)
        set_training(trainer.model)

    def measure(
        self, trainer: Trainer, model: nn.Module, everything: bool = False
    ) -> tuple[dict[str, dict[str, float]], Calibration]:
        return self.pausably(trainer, partial(self.validator.measure, model, everything=everything))

    def pausably(self, trainer: Trainer, score: Callable[[Callable[[], object]], Scores]) -> Scores:
        """Call `score` with a way to ask whether it should stop, and pause the run if it does."""
        started, saver = time.monotonic(), self._checkpointing
        # A hard kill during a long validation should cost no steps.
        if trainer.context.group.all_max(saver.interrupts.longest["validation"] > _LONG_SECONDS):
            saver.save(trainer)
        try:
            measured = score(saver.reason_to_pause)
        except ScoringStopped:
            saver.save(trainer)
            raise saver.paused(trainer) from None
        saver.interrupts.took("validation", time.monotonic() - started)
        return measured

    def state_dict(self) -> dict[str, Any]:
        return self.validator.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.validator.load_state_dict(state)
