"""What the log says before the first step."""

import subprocess
from typing import Any

import torch
from torch import nn

from stagework.config.settings import Settings
from stagework.core.log import say, say_table
from stagework.models.pretrained.encoder import Encoder
from stagework.runtime.finite import tensors_in
from stagework.runtime.precision import step_precision
from stagework.task import Batch


def say_settings(settings: Settings[Any], device: torch.device, processes: int) -> None:
    top = settings.of_training()
    sections = top.pop("tasks")[settings.task]
    del top["split"]
    say(f"Settings: {_pairs(top)}")
    say(f"  model: {_pairs(sections['model'])}")
    say(f"  train: {_pairs(sections['train'])}")
    threads = f", {torch.get_num_threads()} threads" if device.type == "cpu" else ""
    place = f"{device}{threads}, {step_precision(settings, device)}"
    say(f"Device: {place}; processes: {processes}; git revision: {git_revision()}")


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
    command = [
        "git",
        "--no-optional-locks",
        "describe",
        "--always",
        "--dirty",
        "--abbrev=10",
        "--exclude=*",
    ]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError:
        return "none"
    return answer.stdout.strip() or "none"


def say_layers(model: nn.Module, batch: Batch) -> None:
    shapes: dict[nn.Module, list[int]] = {}

    def note(layer: nn.Module, inputs: object, output: object) -> None:
        for tensor in tensors_in(output):
            shapes.setdefault(layer, list(tensor.shape))

    hooks = [layer.register_forward_hook(note) for layer in model.modules()]
    with torch.no_grad():
        model.eval()(batch)
    for hook in hooks:
        hook.remove()

    rows = []
    encoders = tuple(f"{name}." for name, own in model.named_modules() if isinstance(own, Encoder))
    for name, layer in model.named_modules():
        is_one_row = hasattr(layer, "parametrizations") or isinstance(layer, Encoder)
        own = list(layer.parameters(recurse=is_one_row))
        if own and "parametrizations" not in name and not name.startswith(encoders):
            count = sum(parameter.numel() for parameter in own)
            trained = sum(parameter.numel() for parameter in own if parameter.requires_grad)
            kind = type(layer).__name__
            rows.append(
                [name or "(model)", kind, shapes.get(layer, ""), f"{count:,}", f"{trained:,}"]
            )
    count = sum(parameter.numel() for parameter in model.parameters())
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    total = ["total", "", "", f"{count:,}", f"{trained:,}"]
    say_table(["layer", "type", "output", "parameters", "trained"], [*rows, total])
