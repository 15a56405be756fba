"""React to a plateau: halve the learning rate, switch to the next optimiser, or stop.

Each decision follows from the validation history alone, so a resumed run replays that history.
"""

import math
from collections.abc import Sequence

from stagework.config.train import TrainSettings
from stagework.training.trainer import Hook, RunState, Trainer
from stagework.training.validation import ValidationResult, Validator


def up_criterion(values: Sequence[float], strips: int, order: int) -> bool:
    """Prechelt's criterion: each of the last `strips` values fails to beat that `order` before."""
    if len(values) < strips + order:
        return False
    pairs = ((values[-1 - strip], values[-1 - strip - order]) for strip in range(strips))
    return all(now > earlier - 0.001 * abs(earlier) for now, earlier in pairs)


class EarlyStopping(Hook):
    def __init__(
        self, settings: TrainSettings, validator: Validator, continued_at: int = -1
    ) -> None:
        """`continued_at` is the step at which a finished run was continued."""
        self.settings, self._validator, self._continued_at = settings, validator, continued_at
        self._optimiser = 0  # the index in `train.optimiser`
        self._best = math.inf
        self._reset_counts()

    def _reset_counts(self) -> None:
        self._values: list[float] = []
        self._since_best = self._since_halving = self._since_beating_recent = 0

    def on_fit_start(self, trainer: Trainer) -> None:
        for result in self._validator.history:
            self._observe(trainer.state, result)
        self._switch_optimiser(trainer)  # a continued run may have another chain

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        change = self._observe(trainer.state, result)
        if change and not trainer.state.is_finished:
            trainer.context.say(change)
        self._switch_optimiser(trainer)

    def _switch_optimiser(self, trainer: Trainer) -> None:
        if trainer.train_step.optimisers.index != self._optimiser:
            trainer.train_step.optimisers.switch_to(self._optimiser, trainer.state.step)

    def _observe(self, state: RunState, result: ValidationResult) -> str | None:
        """Update the counts and the run's state. Return a message if something changed."""
        settings, current = self.settings, self.settings.optimiser[self._optimiser]
        value = self._validator.cost(result, self._validator.monitor)
        recent = self._values[-current.window :]
        self._values.append(value)
        if value < self._best - settings.min_delta:
            self._best, self._since_best, self._since_halving = value, 0, 0
        else:
            self._since_best += 1
            self._since_halving += 1

        if self._optimiser + 1 < len(settings.optimiser):
            beaten = not recent or value < sum(recent) / len(recent) - current.min_delta
            self._since_beating_recent = 0 if beaten else self._since_beating_recent + 1
            if self._since_beating_recent >= current.patience:
                self._optimiser += 1
                self._reset_counts()
                state.lr_scale = 1.0
                return (
                    f"Switching from {current.name} to {settings.optimiser[self._optimiser].name}"
                )
        elif result.epoch >= settings.min_epochs and (reason := self._reason_to_stop()):
            if result.step <= self._continued_at:  # the user has asked for more
                self._reset_counts()
            else:
                state.stop_reason = reason
            return None

        if 0 < settings.plateau_patience <= self._since_halving:
            state.lr_scale /= 2
            self._since_halving = 0
            return "Halving the learning rate"
        return None

    def _reason_to_stop(self) -> str | None:
        settings = self.settings
        if settings.early_stopping == "patience" and self._since_best >= settings.patience:
            return f"no improvement in {self._since_best} validations"
        if settings.early_stopping == "up" and up_criterion(
            self._values, settings.up_strips, settings.up_order
        ):
            return "the UP criterion is met"
        return None
