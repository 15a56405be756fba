"""Replay a forward and backward pass as a CUDA graph.

A small model's pass is hundreds of short kernels, and launching them takes longer than they run.
A replay runs the same kernels on the same random numbers, so it changes no result.
"""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.task import Batch

_MOST_GRAPHS = 64
# Graphs keep a pass's memory for themselves, and a pass that large gains nothing from them.
_MOST_MEMORY = 0.25


def wants_graphs(train: TrainSettings) -> bool:
    return train.cuda_graphs and not (train.compile or train.debug or train.accumulate > 1)


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    output: Tensor
    gradients: list[Tensor | None]


class GraphedPass:
    """Replace `run(batch, examples)`, which leaves gradients on the parameters.

    With each shape of batch, the first pass warms up, the second is watched for anything that
    cannot be recorded, and the third is recorded.
    """

    def __init__(
        self,
        run: Callable[[Batch, int], Tensor],
        parameters: list[nn.Parameter],
        device: torch.device,
    ) -> None:
        self._run, self._parameters, self._device = run, parameters, device
        self._seen, self._refused = Counter[Hashable](), set[Hashable]()
        self.recordings: dict[Hashable, _Recording] = {}
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._gradients: dict[nn.Parameter, Tensor] = {}  # shared by all graphs

    def __call__(self, batch: Batch, examples: int) -> Tensor:
        key = (examples, *((name, _shape(value)) for name, value in batch.items()))
        if key not in self.recordings:
            if key in self._refused or len(self.recordings) == _MOST_GRAPHS:
                return self._run(batch, examples)
            self._seen[key] += 1
            if self._seen[key] == 1:
                return self._run(batch, examples)
            if self._seen[key] == 2:
                return self._watched(key, batch, examples)
            try:
                self.recordings[key] = self._recorded(batch, examples)
            except RuntimeError as error:
                cause = str(error.__context__ or error).splitlines()[0]
                raise StageworkError(
                    f"train.cuda_graphs: this model's pass cannot be recorded ({cause}). "
                    "Set it to false."
                ) from None
        recording = self.recordings[key]
        for name, place in recording.inputs.items():
            place.copy_(batch[name])
        recording.graph.replay()
        for parameter, gradient in zip(self._parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return recording.output.clone()

    def _watched(self, key: Hashable, batch: Batch, examples: int) -> Tensor:
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.reset_peak_memory_stats(self._device)
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._run(batch, examples)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = any(
            "synchronizing CUDA operation" in str(warning.message) for warning in caught or ()
        )
        on_host = any(isinstance(value, Tensor) and not value.is_cuda for value in batch.values())
        taken = torch.cuda.max_memory_allocated(self._device)
        free, total = torch.cuda.mem_get_info(self._device)
        usable = min(free + taken, total * torch.cuda.get_per_process_memory_fraction(self._device))
        if waits or on_host or taken > _MOST_MEMORY * usable:
            self._refused.add(key)
        return output

    def _recorded(self, batch: Batch, examples: int) -> _Recording:
        inputs = {name: value.clone() for name, value in batch.items() if isinstance(value, Tensor)}
        self._gradients = self._gradients or {
            weight: torch.empty_like(weight) for weight in self._parameters
        }
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            # The loader's thread may go on pinning memory meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            gc.disable()  # freeing an earlier run's graph would spoil the recording
            try:
                output = self._run(batch | inputs, examples)
                computed = {
                    weight: weight.grad for weight in self._parameters if weight.grad is not None
                }
                torch._foreach_copy_(
                    [self._gradients[weight] for weight in computed], [*computed.values()]
                )
            finally:
                gc.enable()
                graph.capture_end()
        usual.wait_stream(self._stream)
        gradients = [
            self._gradients[weight] if weight in computed else None for weight in self._parameters
        ]
        return _Recording(graph, inputs, output, gradients)


def _shape(value: Any) -> Hashable:
    return (value.shape, value.dtype) if isinstance(value, Tensor) else repr(value)
