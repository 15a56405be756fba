"""Time the steps, and pass the training values to the hooks that log them."""

import time

from stagework.training.hooks.losses import LossTracker, is_logging_step
from stagework.training.trainer import Hook, Trainer


class Timing(Hook):
    def __init__(self) -> None:
        self.examples, self.waiting, self.computing, self.longest_step = 0, 0.0, 0.0, 0.0
        self._started = self._gathered = 0.0

    def before_step(self, trainer: Trainer) -> None:
        self._started = time.perf_counter()

    def before_forward(self, trainer: Trainer) -> None:
        self._gathered = time.perf_counter()

    def after_step(self, trainer: Trainer) -> None:
        now = time.perf_counter()
        self.examples += trainer.loader.batch_size(trainer.state.step - 1)
        self.waiting += self._gathered - self._started
        self.computing += now - self._gathered
        self.longest_step = max(self.longest_step, now - self._started)

    def speed(self) -> dict[str, float]:
        seconds = max(self.waiting + self.computing, 1e-9)
        return {
            "examples_per_second": self.examples / seconds,
            "data_share": self.waiting / seconds,
        }


class Logging(Hook):
    def __init__(self, losses: LossTracker, timing: Timing) -> None:
        self._losses, self._timing = losses, timing

    def after_step(self, trainer: Trainer) -> None:
        if is_logging_step(trainer):
            means, lr = self._losses.take_means("log"), trainer.lr
            trainer.call_hooks("on_log", {**means, "lr": lr, **self._timing.speed()})
