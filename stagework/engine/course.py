"""What the validation values decide: halving the rate, the next optimiser, and stopping.

All of it follows from the values alone, so a resumed run replays its history.
"""

import math
from collections.abc import Sequence

from stagework.core.train_settings import TrainSettings


def up_criterion(values: Sequence[float], strips: int, order: int) -> bool:
    """Prechelt's criterion: each of the last `strips` values fails to beat that `order` before."""
    if len(values) < strips + order:
        return False
    pairs = ((values[-1 - strip], values[-1 - strip - order]) for strip in range(strips))
    return all(now > earlier - 0.001 * abs(earlier) for now, earlier in pairs)


class Course:
    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.link = 0  # in the chain of optimisers
        self.stop_reason: str | None = None
        self._best = math.inf
        self._start_link()

    def _start_link(self) -> None:
        self.rate_scale = 1.0
        self._values: list[float] = []
        self._since_best = self._since_halving = self._below_recent = 0

    def observe(self, value: float, epoch: float) -> str | None:
        """Take a validation value, where lower is better. Returns a change worth telling."""
        settings = self.settings
        value = math.inf if math.isnan(value) else value
        recent = self._values[-settings.optimiser[self.link].window :]
        self._values.append(value)
        if value < self._best - settings.min_delta:
            self._best, self._since_best, self._since_halving = value, 0, 0
        else:
            self._since_best += 1
            self._since_halving += 1

        if self.link + 1 < len(settings.optimiser):
            current = settings.optimiser[self.link]
            beaten = not recent or value < sum(recent) / len(recent) - current.min_delta
            self._below_recent = 0 if beaten else self._below_recent + 1
            if self._below_recent >= current.patience:
                self.link += 1
                self._start_link()
                return f"Switching from {current.name} to {settings.optimiser[self.link].name}"
        elif epoch >= settings.min_epochs:
            self.stop_reason = self._reason_to_stop()

        if 0 < settings.plateau_patience <= self._since_halving and not self.stop_reason:
            self.rate_scale /= 2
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
