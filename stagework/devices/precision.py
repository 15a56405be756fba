"""Choose the floating-point precision, and control autocast and TF32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def mixed_precision(device: torch.device, precision: str) -> Iterator[None]:
    with ExitStack() as modes:
        if dtype := {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision):
            modes.enter_context(torch.autocast(device.type, dtype))
        if (device.type, precision) == ("cpu", "bf16"):
            # Fused attention's backward pass is up to ten times slower there.
            modes.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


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
        return tuple(map(_in_fp32, inputs))

    def restore_autocast(*_: object) -> None:
        torch.set_autocast_enabled(device.type, was_on.pop())

    for layer in model.modules():
        if isinstance(layer, kind):
            layer.register_forward_pre_hook(suspend_autocast)
            layer.register_forward_hook(restore_autocast, always_call=True)


def _in_fp32(value: Any) -> Any:
    if type(value) is tuple:  # an LSTM's state
        return tuple(map(_in_fp32, value))
    return value.float() if hasattr(value, "float") else value
