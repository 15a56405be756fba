"""The processes that train together. A single process is a group of one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stagework.core.errors import Paused, StageworkError, listing

Value = TypeVar("Value")

_LONGEST_WAIT = timedelta(minutes=30)


class ProcessGroup:
    def __init__(self, rank: int = 0, size: int = 1, host_group: Any = None) -> None:
        self.rank, self.size = rank, size
        self._host_group = host_group  # decisions travel by CPU, so they never stall a GPU

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def all_max(self, number: int) -> int:
        if self.size == 1:
            return number
        tensor = torch.tensor(int(number))
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._host_group)
        return int(tensor)

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier(self._host_group)

    def all_gather(self, value: Value) -> list[Value]:
        """Give every process the values of all."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._host_group)
        return values

    def broadcast(self, value: Value) -> Value:
        """Give every process the main one's value."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0, self._host_group)
        return values[0]

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Give every process the main one's stored buffers, such as batch statistics."""
        if self.size > 1:
            stored = model.state_dict()
            for name, buffer in model.named_buffers():
                if name in stored:
                    dist.broadcast(buffer, 0)


def data_parallel(model: nn.Module) -> DistributedDataParallel:
    """Buffers that are not stored, such as word vectors, are constants and so are never sent."""
    stored = model.state_dict()
    constants = [
        name for name, _ in model.named_buffers(remove_duplicate=False) if name not in stored
    ]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, constants)
    # Looking for unused parameters also keeps the buckets, and so the order of the sums, the same
    # after a resume.
    return DistributedDataParallel(model, find_unused_parameters=True)


def is_worker() -> bool:
    """Whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


@contextmanager
def report_errors_once() -> Iterator[None]:
    """Let only each node's first process print an error, since all of them raise it."""
    try:
        yield
    except StageworkError as error:
        if os.environ.get("LOCAL_RANK", "0") != "0" and is_worker():
            if isinstance(error, Paused):
                raise SystemExit(error.exit_code) from None
            time.sleep(5)  # if the first process failed too, torchrun ends this one meanwhile
        raise


@contextmanager
def join_group(device: torch.device) -> Iterator[ProcessGroup]:
    if not is_worker():
        yield ProcessGroup()
        return
    if device.type == "mps":
        raise StageworkError("MPS takes one process. Unset STAGEWORK_PROCESSES.")
    try:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT)
        host_group = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    except RuntimeError as error:
        raise StageworkError(
            f"the training processes could not connect ({str(error).splitlines()[0]}). Set "
            "GLOO_SOCKET_IFNAME, and with GPUs NCCL_SOCKET_IFNAME, to the network interface that "
            f"joins the nodes. This one has: {listing(psutil.net_if_addrs())}."
        ) from None
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), host_group)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise StageworkError(
            "lost contact with another training process. The last checkpoint is kept: run the "
            "same command to resume."
        ) from None
    dist.destroy_process_group()
