"""Saying which model the task chose for an encoder, how long it will take, and the other way."""

import time
from dataclasses import replace
from typing import Any

import torch

from stagework.config.settings import Settings
from stagework.config.tuning import PASSES_IN_A_STEP
from stagework.core.log import say
from stagework.devices.precision import mixed_precision, step_precision

_OTHER_WORK = 2 / 3  # of the time of a step's matrix products in fp32. No precision shortens it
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
    precision = step_precision(replace(settings, model="finetune"), device)
    each = {own: _seconds_per_flop(device, own) for own in {precision, "fp32"}}
    computing = flops * (each[precision] + _OTHER_WORK * each["fp32"])
    seconds = share * max(computing, steps * _QUICKEST_STEP)
    estimate = f"about {_rounded(seconds)} on this {device.type}"
    if settings.model == "probe":
        say(f"{chosen}It takes seconds. -S model=finetune would take {estimate}.")
    else:
        say(f"{chosen}{epochs} epoch(s) will take {estimate}. -S model=probe takes seconds.")


def _seconds_per_flop(device: torch.device, precision: str) -> float:
    side = 768 if device.type == "cpu" else 4096
    matrix, quickest = torch.ones(side, side, device=device), float("inf")
    with mixed_precision(device, precision):
        for _ in range(4):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            quickest = min(quickest, time.perf_counter() - started)
    return quickest / (2 * side**3)


def _rounded(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
