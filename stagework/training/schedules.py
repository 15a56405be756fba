"""Build the learning rate scheduler that `train.schedule` names, and step it."""

import math
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from stagework.config.custom_settings import supplied
from stagework.config.settings import Settings
from stagework.config.train import BUILT_IN_SCHEDULES, TrainSettings
from stagework.core.errors import StageworkError
from stagework.training.factories import build_with, find_factory, subclasses_in

_PER_STEP = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)  # torch's others count epochs


@dataclass(frozen=True)
class RunLength:
    steps_per_epoch: int
    total_steps: int


UNSCHEDULED = RunLength(1, 0)  # for steps outside a run, which keep the learning rate


def rate_factor(
    settings: TrainSettings, lr: float, step: int, steps_per_epoch: int, total: int
) -> float:
    """Return a built-in schedule's factor on the learning rate at `step`, which counts from 0."""
    name, epoch = settings.schedule.name, step / steps_per_epoch
    if name == "constant":
        return 1.0
    if name == "table":
        begun = [start for start in settings.rates if start <= epoch]
        return settings.rates[max(begun)] / lr if begun else 1.0
    if name == "exponential":
        periods = epoch / settings.decay_epochs
        return math.pow(settings.decay_rate, math.floor(periods) if settings.staircase else periods)
    warmup = int(settings.warmup * total)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(total - warmup, 1)
    return 1 - done if name == "linear" else (1 + math.cos(math.pi * done)) / 2


class Schedule:
    """A torch scheduler for one optimiser, and when it takes its steps."""

    def __init__(
        self,
        optimiser: Optimizer,
        settings: Settings[Any],
        lr: float,
        length: RunLength,
        maximises: bool,
    ) -> None:
        """`lr` is the main learning rate, and `maximises` is about the monitored measure."""
        train, name = settings.train, settings.train.schedule.name
        per_epoch, total = length.steps_per_epoch, length.total_steps
        self._interval = 1
        if name in BUILT_IN_SCHEDULES:
            self.scheduler: LRScheduler = LambdaLR(
                optimiser, lambda step: rate_factor(train, lr, step, per_epoch, total)
            )
            return
        classes = subclasses_in(lr_scheduler, LRScheduler)
        shorter = {name.removesuffix("lr"): kind for name, kind in classes.items()}
        factory = find_factory("schedule", name, settings, shorter | classes, BUILT_IN_SCHEDULES)
        counts_epochs = factory in classes.values() and factory not in _PER_STEP
        if (train.schedule.every or ("epoch" if counts_epochs else "step")) == "epoch":
            self._interval = per_epoch
        mode, count = "max" if maximises else "min", math.ceil(total / self._interval)
        arguments, is_cyclic = train.schedule.arguments, factory is lr_scheduler.CyclicLR
        if factory in classes.values():
            rates = [group["lr"] for group in optimiser.param_groups]
            for key in ("max_lr", "base_lr"):  # so that the groups keep their ratios
                if isinstance(arguments.get(key), int | float):
                    arguments[key] = [arguments[key] * rate / lr for rate in rates]
            factory = supplied(factory, max_lr=rates, T_max=count)
        else:
            factory = supplied(factory, steps_per_epoch=per_epoch)
        factory = supplied(factory, total_steps=count, mode=None if is_cyclic else mode)
        self.scheduler = build_with("schedule", name, factory, LRScheduler, arguments, optimiser)
        if isinstance(self.scheduler, ReduceLROnPlateau) and self.scheduler.mode != mode:
            raise StageworkError(
                f"train.schedule: {name} follows the monitored measure, so its mode must be "
                f"'{mode}'. To follow the loss, set train.monitor: loss."
            )

    def after_step(self, step: int) -> None:
        """`step` is the number of finished steps."""
        if step % self._interval == 0 and not isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step()

    def after_validation(self, monitored: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(monitored)
