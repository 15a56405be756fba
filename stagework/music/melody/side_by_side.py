"""Run the two halves of a batch in parallel, each on half of the CPU's threads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stagework.devices.thread_pool import map_on_threads

_LARGEST_STEP = 16 * 128 * 128  # sequences times the width squared


def gains_by_halves(inputs: Tensor, width: int, parameters: Sequence[Tensor]) -> bool:
    """Check whether one step of a recurrent layer is too little work to divide among threads."""
    if torch.compiler.is_compiling() or not inputs.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    if any(
        parameter._backward_hooks for parameter in parameters
    ):  # which each half would call as well
        return False
    is_small = len(inputs) > 1 and len(inputs) * width**2 <= _LARGEST_STEP
    return is_small and torch.get_num_threads() > 1 and torch.is_grad_enabled()


class _Halves(torch.autograd.Function):
    """Runs both passes of each half on its own thread, with a separate autograd graph."""

    @staticmethod
    def forward(
        context: Any, compute: Callable[..., Tensor], inputs: Sequence[Tensor], *parameters: Tensor
    ) -> Tensor:
        halves = zip(*(values.chunk(2) for values in inputs), strict=True)
        context.outputs = list(
            map_on_threads(torch.enable_grad()(lambda values: compute(*values)), halves, 2)
        )
        context.parameters = parameters
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def of_half(half: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            return torch.autograd.grad(half[0], context.parameters, half[1], retain_graph=True)

        halves = zip(context.outputs, gradient.chunk(2), strict=True)
        return None, None, *map(torch.add, *map_on_threads(of_half, halves, 2))


def in_halves(
    compute: Callable[..., Tensor], inputs: Sequence[Tensor], parameters: Sequence[Tensor]
) -> Tensor:
    """Compute `compute(*inputs)` in halves, with gradients for the parameters only.

    It must treat each example by itself, and draw no random numbers.
    """
    result: Tensor = _Halves.apply(compute, inputs, *parameters)
    return result
