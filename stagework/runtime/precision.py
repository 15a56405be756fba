"""Keeping each part of the work in the precision that it is meant to have."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

# Under autocast cuDNN runs an RNN in fp16 even if bf16 is asked for, where no loss scaler keeps
# its gradients from vanishing. MPS has no transposed 3-D convolution in half precision.
_KEPT_IN_FP32: dict[tuple[str, str], type[nn.Module]] = {
    ("cuda", "bf16"): nn.RNNBase,
    ("mps", "bf16"): nn.ConvTranspose3d,
    ("mps", "fp16"): nn.ConvTranspose3d,
}


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds fp32 to ten bits, so a GPU would not answer as a CPU does."""
    backends: Any = torch.backends
    # Only the newer flags can always be read, and only setting the older ones keeps both usable.
    flags = [(backends.cudnn.conv, backends.cudnn), (backends.cuda.matmul, backends.cuda.matmul)]
    were_on = [older for newer, older in flags if newer.fp32_precision == "tf32"]
    for older in were_on:
        older.allow_tf32 = False
    try:
        yield
    finally:
        for older in were_on:
            older.allow_tf32 = True


def spare_from_autocast(model: nn.Module, device: torch.device, precision: str) -> None:
    """Let the layers that this device cannot run in this precision run in fp32."""
    kind, was_on = _KEPT_IN_FP32.get((device.type, precision), ()), list[bool]()

    def leave(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        was_on.append(torch.is_autocast_enabled(device.type))
        torch.set_autocast_enabled(device.type, False)
        return tuple(map(_in_fp32, inputs))

    def come_back(*_: object) -> None:
        torch.set_autocast_enabled(device.type, was_on.pop())

    for layer in model.modules():
        if isinstance(layer, kind):
            layer.register_forward_pre_hook(leave)
            layer.register_forward_hook(come_back, always_call=True)


def _in_fp32(value: Any) -> Any:
    if type(value) is tuple:  # an LSTM's state
        return tuple(map(_in_fp32, value))
    return value.float() if hasattr(value, "float") else value
