"""The learning rate at each step, as a multiple of the optimiser's own."""

import math

from stagework.config.train import TrainSettings


def rate_factor(
    settings: TrainSettings, lr: float, step: int, steps_per_epoch: int, total: int
) -> float:
    """`step` counts from 0, and `total` is the most steps that the run may take."""
    epoch = step / steps_per_epoch
    if settings.schedule == "constant":
        return 1.0
    if settings.schedule == "table":
        begun = [start for start in settings.rates if start <= epoch]
        return settings.rates[max(begun)] / lr if begun else 1.0
    if settings.schedule == "exponential":
        periods = epoch / settings.decay_epochs
        return math.pow(settings.decay_rate, math.floor(periods) if settings.staircase else periods)
    warmup = int(settings.warmup * total)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (total - warmup)
    return 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
