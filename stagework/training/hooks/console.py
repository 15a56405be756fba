"""Print a run's settings and progress."""

import subprocess
import time
from typing import Any

import torch
from torch import nn

from stagework.config.settings import Settings, flattened
from stagework.core.log import (
    clock,
    detail,
    figure,
    is_verbose,
    progress,
    say,
    say_briefly,
    say_table,
)
from stagework.devices.finite import tensors_in
from stagework.devices.precision import step_precision
from stagework.pretrained.network import Encoder
from stagework.task import Batch
from stagework.training.hooks.timing import Timing
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult, Validator


def say_settings(settings: Settings[Any], device: torch.device, processes: int) -> None:
    """Print the top-level settings and those that differ from their defaults, or all if verbose."""
    top = settings.of_training()
    dumped = {"split": top.pop("split"), **top.pop("tasks")[settings.task]}
    custom = top.pop("custom", {})
    if settings.encoder and not is_verbose():
        top["encoder"] = settings.encoder.partition("@")[0]  # `encoder.lock` has the revision
    say_briefly(f"Settings: {_pairs(top)}")
    if custom:
        say_briefly(f"Your own settings: {_pairs(flattened(custom))}")
    if is_verbose():
        for name, values in dumped.items():
            say(f"  {name}: {_pairs(values) or 'nothing set'}")
    elif changed := _pairs(flattened(_changed(settings, dumped))):
        say_briefly(f"Changed from the defaults: {changed}")
    threads = f", {torch.get_num_threads()} threads" if device.type == "cpu" else ""
    place = f"{device}{threads}, {step_precision(settings, device)}"
    say(f"Device: {place}; processes: {processes}; git revision: {git_revision()}")


def _changed(settings: Settings[Any], dumped: dict[str, dict[str, Any]]) -> dict[str, Any]:
    changed = {}
    for name, values in dumped.items():
        section = settings.split if name == "split" else getattr(settings.sections, name)
        keys = section.model_dump(exclude_defaults=True).keys() - {"augment"}
        keys = {key for key in keys if f"{name}.{key}" not in settings.implied}
        changed[name] = {key: value for key, value in values.items() if key in keys}
    return changed


def _pairs(values: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={_brief(value)}"
        for key, value in values.items()
        if value not in (None, [], {}) and key != "augment"  # which has a line of its own
    )


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_pairs(value)})"
    return ",".join(map(_brief, value)) if isinstance(value, list) else str(value)


def git_revision() -> str:
    command = "git --no-optional-locks describe --always --dirty --abbrev=10 --exclude=*"
    try:
        answer = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    except OSError:
        return "none"
    return answer.stdout.strip() or "none"


def say_layers(model: nn.Module, batch: Batch) -> None:
    shapes: dict[nn.Module, list[int]] = {}

    def record_shape(layer: nn.Module, inputs: object, output: object) -> None:
        for tensor in tensors_in(output):
            shapes.setdefault(layer, list(tensor.shape))

    hooks = [layer.register_forward_hook(record_shape) for layer in model.modules()]
    with torch.no_grad():
        model.eval()(batch)
    for hook in hooks:
        hook.remove()

    rows = []
    modules = dict(model.named_modules())
    encoders = tuple(f"{name}." for name, layer in modules.items() if isinstance(layer, Encoder))
    for name, layer in modules.items():
        is_one_row = hasattr(layer, "parametrizations") or isinstance(layer, Encoder)
        parameters = list(layer.parameters(recurse=is_one_row))
        if parameters and "parametrizations" not in name and not name.startswith(encoders):
            kind = type(layer).__name__
            rows.append([name or "(model)", kind, shapes.get(layer, ""), *_counts(parameters)])
    rows.append(["total", "", "", *_counts(list(model.parameters()))])
    say_table(["layer", "type", "output", "parameters", "trained"], rows)


def _counts(parameters: list[nn.Parameter]) -> list[str]:
    """Count all the weights, and those that are trained."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return [f"{sum(map(torch.numel, tensors)):,}" for tensors in (parameters, trained)]


class Console(Hook):
    def __init__(self, validator: Validator, timing: Timing) -> None:
        self._validator, self._timing = validator, timing
        self._note = ""

    def on_fit_start(self, trainer: Trainer) -> None:
        state = trainer.state
        if is_verbose():
            say_layers(trainer.model, trainer.loader.whole(0))
        if state.step:
            say(f"Resuming from step {state.step:,}")
        bar = progress("Step", state.total_steps, state.step)
        self._advance = trainer.resources.enter_context(bar)
        self._first_step = state.step
        self._started = time.monotonic()

    def on_log(self, trainer: Trainer, values: dict[str, float]) -> None:
        self._note = f"loss {values['train_loss']:.4f}  {self._rate()}"

    def after_step(self, trainer: Trainer) -> None:
        self._advance(trainer.state.step, self._note)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        # Only the 1st, 2nd, 4th, 8th and so on: a run may stop early at any time, or be very long.
        number = sum(1 for earlier in self._validator.history if earlier.step)
        if number.bit_count() > 1 and not is_verbose():
            return
        monitor = self._validator.monitor
        words = [f"Epoch {result.epoch:.4g}", f"step {result.step:,}"]
        if "train_loss" in result.training:
            words.append(f"loss {result.training['train_loss']:.4f}")
        words += [
            f"{name} {monitor} {figure(values[monitor])}" for name, values in result.sets.items()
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
            detail(
                f"Time in steps: {timing.computing:.1f} s computing and {timing.waiting:.1f} s "
                f"waiting for data ({timing.speed()['data_share']:.1%})"
            )

    def _rate(self) -> str:
        return f"{self._timing.speed()['examples_per_second']:,.0f} examples/s"
