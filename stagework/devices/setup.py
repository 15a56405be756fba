"""Choose the device, and set torch up for it."""

import ctypes
import os
import platform
import re
import sys
from contextlib import redirect_stdout
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from stagework.core.cores import user_chose_threads
from stagework.core.errors import StageworkError, listing
from stagework.core.hashing import stable_hash
from stagework.core.log import say
from stagework.devices.precision import has_bf16

if TYPE_CHECKING:
    from stagework.config.train import TrainSettings

_LEAST_DATA_MEMORY, _USUAL_DATA_MEMORY = 16 << 20, 128 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def choose_device() -> torch.device:
    """Choose `STAGEWORK_DEVICE` if it is set, else CUDA, else MPS, else the CPU."""
    wanted = os.environ.get("STAGEWORK_DEVICE", "").strip().lower() or "auto"
    if wanted == "cpu":
        return torch.device("cpu")
    # If the driver is too old, torch warns here and says what to install.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [
        *(["cuda"] if gpus else []),
        *(f"cuda:{index}" for index in range(gpus)),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    if wanted not in ("auto", *present):
        raise StageworkError(
            f"STAGEWORK_DEVICE is '{wanted}', but this machine has: {listing(present)}. "
            "Name one of those, or unset it."
        )
    device = torch.device(present[0] if wanted == "auto" else wanted)
    if device.type != "cuda":
        return device
    index = (device.index or 0) + int(os.environ.get("LOCAL_RANK", 0))
    if index >= gpus:
        raise StageworkError(
            f"there are more processes than GPUs ({gpus}). Lower STAGEWORK_PROCESSES."
        )
    return _usable(torch.device("cuda", index), may_use_cpu=wanted == "auto")


@cache  # so that the message is printed once
def _usable(gpu: torch.device, may_use_cpu: bool) -> torch.device:
    """Try one operation, since torch calls a GPU available even if it has no kernels for it."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        problem = f"{gpu} cannot be used ({str(error).splitlines()[0]})."
        if not (may_use_cpu and "no kernel image" in problem):
            raise StageworkError(f"{problem} Name another device in STAGEWORK_DEVICE.") from None
        with redirect_stdout(sys.stderr):  # predictions may be on standard output
            say(f"Running on the CPU, since {problem}")
        return torch.device("cpu")
    return gpu


def process_count() -> int:
    given = os.environ.get("STAGEWORK_PROCESSES", "").strip() or "1"
    if not given.isdecimal() or int(given) < 1:
        raise StageworkError(f"STAGEWORK_PROCESSES is '{given}', but it should be 1 or more.")
    return int(given)


def threads_each(processes: int) -> int:
    """Divide the cores among the processes, unless the user has set the number of threads."""
    threads = torch.get_num_threads()
    return threads if user_chose_threads() else max(1, threads // processes)


def data_memory(device: torch.device) -> int:
    """Return a process's memory budget for chunks. On an accelerator, streaming is too slow."""
    given = os.environ.get("STAGEWORK_DATA_MEMORY", "").strip()
    if not given:
        return _USUAL_DATA_MEMORY if device.type == "cpu" else psutil.virtual_memory().total
    size = re.fullmatch(r"(\d+(?:\.\d+)?) *([mgt])(?:i?b)?", given.lower())
    nbytes = int(float(size[1]) * 1024 ** (2 + "mgt".index(size[2]))) if size else 0
    if nbytes < _LEAST_DATA_MEMORY:
        raise StageworkError(
            f"STAGEWORK_DATA_MEMORY is '{given}'. Write it like 500M or 8G, and give at least 16M."
        )
    return nbytes


def set_up_host() -> None:
    # Denormal floats slow a CPU many times over, and are too small to matter.
    torch.set_flush_denormal(True)
    _keep_freed_memory()


def claim(device: torch.device, gpu_memory: float) -> None:
    set_up_host()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_per_process_memory_fraction(float(gpu_memory), device)


def set_up(device: torch.device, settings: "TrainSettings") -> None:
    claim(device, settings.gpu_memory)
    if device.type != "cuda":
        return
    torch.backends.cudnn.benchmark = not settings.deterministic
    if settings.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if settings.precision == "bf16" and not has_bf16(device):
        raise StageworkError("train.precision: this GPU has no bf16. Use fp16 or fp32.")


def pinned(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return a tensor that this device can copy while the host goes on."""
    tensor = array if isinstance(array, Tensor) else torch.as_tensor(np.ascontiguousarray(array))
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def avoid_wrong_gradients(model: nn.Module, device: torch.device) -> None:
    """On MPS, give batch norms and LSTMs contiguous input, or their gradients are wrong."""
    for layer in model.modules() if device.type == "mps" else ():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.LSTM):
            layer.register_forward_pre_hook(_made_contiguous)


def _made_contiguous(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(value.contiguous() if isinstance(value, Tensor) else value for value in inputs)


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks, which the system would zero again each step."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


def keep_few_kernels() -> None:
    """Limit oneDNN's kernel cache for a transformer. Call it before the first kernel runs.

    Each batch length adds about a dozen kernels, which by default come to a gigabyte.
    A convolutional network needs a much larger cache.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


def seed_torch(device: torch.device, *parts: str | int) -> None:
    """Seed torch from `parts` alone, so that dropout masks are the same after a resume."""
    seed = stable_hash(*parts)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
