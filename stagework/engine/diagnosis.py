"""Finding out why a step went wrong, and leaving what is needed to replay it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stagework.engine.checkpoints import on_host
from stagework.engine.saved import write_weights
from stagework.task import Batch


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def dump_batch(path: Path, batch: Batch) -> None:
    """As safetensors. Plain numbers in the batch become tensors without dimensions."""
    write_weights(path, {name: on_host(torch.as_tensor(value)) for name, value in batch.items()})


def _is_bad(value: Any) -> bool:
    return any(not tensor.isfinite().all() for tensor in tensors_in(value))


def first_bad_tensor(model: nn.Module | None, batch: Batch) -> str | None:
    """An input, a weight or a layer's output. Without the step's model, only inputs are checked."""
    suspects = {f"the input '{name}'": value for name, value in batch.items()}
    if model is not None:
        suspects |= {f"the weight {name}": value for name, value in model.state_dict().items()}
    found = [name for name, value in suspects.items() if _is_bad(value)]
    if model is not None and not found:
        names = {layer: name or "the model" for name, layer in model.named_modules()}

        def check(layer: nn.Module, inputs: object, output: object) -> None:
            if _is_bad(output):
                found.append(f"the output of {names[layer]}")

        hooks = [layer.register_forward_hook(check) for layer in names]
        with torch.no_grad():
            model(batch)
        for hook in hooks:
            hook.remove()
    return found[0] if found else None
