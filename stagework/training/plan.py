"""Saying which model the task chose for an encoder, how long it will take, and the other way."""

import time
from dataclasses import replace
from typing import Any

import torch

from stagework.config.settings import Settings
from stagework.config.tuning import PASSES_IN_A_STEP
from stagework.core.log import say
from stagework.runtime.precision import mixed_precision, step_precision

_SHARE_OF_PEAK = 0.6  # of a large matrix product's rate, which a training step reaches
_QUICKEST_STEP = 0.02  # seconds: on an accelerator, launching the operations is the limit


def say_plan(settings: Settings[Any], device: torch.device, processes: int) -> None:
    if (work := settings.workload) is None:
        return
    chosen = f"Chose model={settings.model}, since {settings.reason}. " if settings.reason else ""
    if settings.model == "probe" and not settings.reason:
        return
    sections, epochs, size = settings.sections, settings.epochs, settings.batch_size
    if settings.model == "probe":
        recipe = sections.recipes["finetune"]
        epochs, size = sections.tuning.epochs(work, recipe.epochs), recipe.batch_size
    passes = epochs * max(1, -(-settings.train.min_epoch_examples // work.examples))
    steps = -(-passes * work.examples // (size * settings.train.accumulate))
    share = min((settings.train.max_steps or steps) / steps, 1)
    flops = PASSES_IN_A_STEP * work.flops * passes / processes
    with mixed_precision(device, step_precision(replace(settings, model="finetune"), device)):
        rate = _flops_per_second(device)
    seconds = share * max(flops / rate, steps * _QUICKEST_STEP)
    estimate = f"about {_rounded(seconds)} on this {device.type}"
    if settings.model == "probe":
        say(f"{chosen}It takes seconds. -S model=finetune would take {estimate}.")
    else:
        say(f"{chosen}{epochs} epoch(s) will take {estimate}. -S model=probe takes seconds.")


def _flops_per_second(device: torch.device) -> float:
    side = 768 if device.type == "cpu" else 4096
    matrix, quickest = torch.ones(side, side, device=device), float("inf")
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        quickest = min(quickest, time.perf_counter() - started)
    return _SHARE_OF_PEAK * 2 * side**3 / quickest


def _rounded(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
