"""Choose the floating-point precision, and control autocast and TF32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

if TYPE_CHECKING:
    from stagework.config.settings import Settings

# Under autocast cuDNN runs an RNN in fp16 even if bf16 is asked for, where no loss scaler keeps
# its gradients from vanishing. MPS has no transposed 3-D convolution in half precision.
_KEPT_IN_FP32: dict[tuple[str, str], type[nn.Module]] = {
    ("cuda", "bf16"): nn.RNNBase,
    ("mps", "bf16"): nn.ConvTranspose3d,
    ("mps", "fp16"): nn.ConvTranspose3d,
}


def has_avx512_and(feature: str) -> bool:
    """Check that the CPU has this feature and that torch uses AVX-512, which a user can forbid."""
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return uses_avx512 and bool(torch.cpu.get_capabilities().get(feature))


def has_bf16(device: torch.device) -> bool:
    """Check for bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_avx512_and("avx512_bf16")


def step_precision(settings: "Settings[Any]", device: torch.device) -> str:
    """Resolve `train.precision`. `auto` is bf16 only for fine-tuning, where it saves time."""
    if settings.train.precision != "auto":
        return settings.train.precision
    tunes_encoder = settings.workload is not None and settings.model != "probe"
    return "bf16" if tunes_encoder and has_bf16(device) else "fp32"


def mixed_precision(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def in_fp32(device: torch.device) -> AbstractContextManager[Any]:
    is_mixed = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    return torch.autocast(device.type, enabled=False) if is_mixed else nullcontext()


def attention_kernels(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """Avoid fused attention where its gradient is unrepeatable, or up to ten times slower.

    Hold it over the backward pass too, in which a checkpointed forward pass runs again.
    """
    is_unrepeatable = device.type == "cuda" and torch.are_deterministic_algorithms_enabled()
    is_slow = (device.type, precision) == ("cpu", "bf16")
    return sdpa_kernel(SDPBackend.MATH) if is_unrepeatable or is_slow else nullcontext()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn off TF32, with which a GPU rounds fp32 to ten bits and answers unlike a CPU."""
    backends: Any = torch.backends
    # Read the newer flags and set the older ones: torch refuses to read `allow_tf32` otherwise.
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
    kind = _KEPT_IN_FP32.get((device.type, precision), ())
    was_on: list[bool] = []

    def suspend_autocast(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        was_on.append(torch.is_autocast_enabled(device.type))
        torch.set_autocast_enabled(device.type, False)
        return tuple(map(_as_fp32, inputs))

    def restore_autocast(*_: object) -> None:
        torch.set_autocast_enabled(device.type, was_on.pop())

    for layer in model.modules():
        if isinstance(layer, kind):
            layer.register_forward_pre_hook(suspend_autocast)
            layer.register_forward_hook(restore_autocast, always_call=True)


def _as_fp32(value: Any) -> Any:
    if type(value) is tuple:  # an LSTM's state
        return tuple(map(_as_fp32, value))
    return value.float() if hasattr(value, "float") else value
