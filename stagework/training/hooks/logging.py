"""Collecting the training values every few steps, for the hooks that show them."""

from stagework.training.hooks.losses import LossTracker, is_logging_step
from stagework.training.hooks.timing import Timing
from stagework.training.trainer import Hook, Trainer


class Logging(Hook):
    def __init__(self, losses: LossTracker, timing: Timing) -> None:
        self._losses, self._timing = losses, timing

    def after_step(self, trainer: Trainer) -> None:
        if is_logging_step(trainer):
            means, lr = self._losses.take_means("log"), trainer.lr_at(trainer.state.step - 1)
            trainer.call_hooks("on_log", {**means, "lr": lr, **self._timing.speed()})
