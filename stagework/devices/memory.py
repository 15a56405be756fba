"""Measure free memory, and explain an out-of-memory error."""

import errno
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from stagework.core.errors import StageworkError

_SIGNS = ("out of memory", "can't allocate memory", "Cannot allocate memory", "ALLOC_FAILED")
_TRAINING_ADVICE = (
    "Halve batch_size and double train.accumulate, which gives the same steps; or set "
    "train.precision to bf16; or choose a smaller model; or raise train.gpu_memory if you "
    "capped it."
)
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def is_out_of_memory(error: Exception) -> bool:
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or (not isinstance(error, StageworkError) and any(sign in str(error) for sign in _SIGNS))
    )


@contextmanager
def memory_advice(advice: str = _TRAINING_ADVICE) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise StageworkError(f"the device ran out of memory. {advice}") from None


def free_memory(device: torch.device) -> int:
    """Return the bytes that this process can still take, within any limit that it is given."""
    if device.type == "cuda":
        free_bytes, total = torch.cuda.mem_get_info(device)
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
        return max(min(free_bytes, allowed - torch.cuda.memory_allocated(device)), 0)
    used, limit = psutil.Process().memory_info(), resource.getrlimit(resource.RLIMIT_AS)[0]
    free = [psutil.virtual_memory().available]
    if limit != resource.RLIM_INFINITY:
        free.append(limit - used.vms)
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # it is absent, or says "max"
            free.append(int(Path(path).read_text()) - used.rss)
    return max(min(free), 0)


def require_memory(nbytes: int, device: torch.device, purpose: str, advice: str) -> None:
    """Raise if too little memory is free, before the system kills the process silently."""
    if nbytes > (free := free_memory(device)):
        raise StageworkError(
            f"{purpose} needs at least {nbytes / 1e9:,.1f} GB of memory on the {device.type}, and "
            f"{free / 1e9:,.1f} GB are free. {advice}"
        )
