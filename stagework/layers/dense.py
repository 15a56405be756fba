"""Run linear layers through oneDNN. torch uses MKL, which leaves AMD's AVX-512 unused."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.devices.precision import has_avx512_and

_LEAST_ROWS, _LEAST_WIDTH = 128, 64  # below which starting oneDNN costs what it saves
_LEAST_WIDTH_OF_GRADIENT = 256  # the weights' gradient also pays for a copy of both factors


@cache
def suits_processor() -> bool:
    is_amd = has_avx512_and("sse4a")  # which Intel never had
    return is_amd and bool(torch.backends.mkldnn.is_available())


def _gains_by_onednn(values: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or not values.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    is_large = values.shape[:-1].numel() >= _LEAST_ROWS and min(weight.shape) >= _LEAST_WIDTH
    is_on = is_large and values.dtype == torch.float32 and torch.backends.mkldnn.enabled
    return bool(is_on) and suits_processor()


def _product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled():  # for a gradient of a gradient, which oneDNN's call lacks
        return functional.linear(values, weight, bias)
    result: Tensor = torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
    return result


class _Dense(torch.autograd.Function):
    """A linear layer on oneDNN. Each new shape takes a millisecond to prepare, so use few."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight, bias).detach()  # a view could not be changed in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), wanted = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        values_gradient = _product(gradient, weight.T) if wanted[0] else None
        values, gradient = values.flatten(0, -2), gradient.flatten(0, -2)
        weight_gradient = _of_weight(gradient, values, weight) if wanted[1] else None
        return values_gradient, weight_gradient, gradient.sum(0) if wanted[2] else None


def _of_weight(gradient: Tensor, values: Tensor, weight: Tensor) -> Tensor:
    if torch.is_grad_enabled() or min(weight.shape) < _LEAST_WIDTH_OF_GRADIENT:
        return gradient.T @ values
    factors = gradient.to_mkldnn(), values.to_mkldnn()
    return torch.mkldnn_linear_backward_weights(*factors, weight, False)[0]


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _gains_by_onednn(values, weight):
        return (_Dense.apply if torch.is_grad_enabled() else _product)(values, weight, bias)
    return functional.linear(values, weight, bias)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)
