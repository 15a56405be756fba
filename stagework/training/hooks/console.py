"""What a person sees of a run in the terminal."""

import time

from stagework.core.log import clock, figure, progress, say
from stagework.training.hooks.timing import Timing
from stagework.training.overview import say_layers
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult, Validator


class Console(Hook):
    def __init__(self, validator: Validator, timing: Timing) -> None:
        self._validator, self._timing = validator, timing
        self._note = ""

    def on_fit_start(self, trainer: Trainer) -> None:
        state = trainer.state
        say_layers(trainer.model, trainer.loader.whole(0))
        if state.step:
            say(f"Resuming from step {state.step:,}")
        bar = progress("Step", state.total_steps, state.step)
        self._advance = trainer.resources.enter_context(bar)
        self._first_step, self._started = state.step, time.monotonic()

    def on_log(self, trainer: Trainer, values: dict[str, float]) -> None:
        self._note = f"loss {values['train_loss']:.4f}  {self._rate()}"

    def after_step(self, trainer: Trainer) -> None:
        self._advance(trainer.state.step, self._note)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        monitor = self._validator.monitor
        words = [f"Epoch {result.epoch:.4g}", f"step {result.step:,}"]
        if "train_loss" in result.training:
            words.append(f"loss {result.training['train_loss']:.4f}")
        words += [
            f"{name} {monitor} {figure(found[monitor])}" for name, found in result.sets.items()
        ]
        if done := result.step - self._first_step:
            pace = (time.monotonic() - self._started) / done
            words += [
                self._rate(),
                f"ETA {clock(pace * (trainer.state.total_steps - result.step))}",
            ]
        if self._validator.best(monitor) is result:
            words.append("(best)")
        say("  ".join(words))

    def on_fit_end(self, trainer: Trainer) -> None:
        timing = self._timing
        if timing.examples:
            say(
                f"Time in steps: {timing.computing:.1f} s computing and {timing.waiting:.1f} s "
                f"waiting for data ({timing.speed()['data_share']:.1%})"
            )

    def _rate(self) -> str:
        return f"{self._timing.speed()['examples_per_second']:,.0f} examples/s"
