"""Operations on batches of token sequences, with gradients that need fewer copies."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class Pad(torch.autograd.Function):
    """Pads by gathering. Padding gets no gradient, so the backward pass needs no scatter-add."""

    @staticmethod
    def forward(context: Any, values: Tensor, sources: Tensor, slots: Tensor) -> Tensor:
        context.save_for_backward(slots)
        return values.index_select(0, sources)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.saved_tensors[0]), None, None


class SumAndMax(torch.autograd.Function):
    """Pools each text's tokens. Autograd's backward would fill and add three padded grids."""

    @staticmethod
    def forward(context: Any, values: Tensor, side: Any) -> tuple[Tensor, Tensor]:
        grid = side.pad(values)
        # As pooling over an image with its channels last, which is vectorised where `max` is not.
        pooled = functional.max_pool2d(
            grid[:, None].movedim(3, 1), (1, grid.shape[1]), return_indices=True
        )
        greatest, places = (part.flatten(1).clone() for part in pooled)
        context.save_for_backward(side.texts, side.sources.view_as(side.mask).gather(1, places))
        return (side.mask[:, None].to(grid.dtype) @ grid)[:, 0].to(grid.dtype), greatest

    @staticmethod
    def backward(context: Any, of_sum: Tensor, of_max: Tensor) -> tuple[Tensor, None]:
        texts, winners = context.saved_tensors
        return of_sum.index_select(0, texts).scatter_add_(0, winners, of_max), None


class EnhancedConcat(torch.autograd.Function):
    """Concatenates a, b, a - b and a * b without intermediate copies."""

    @staticmethod
    def forward(context: Any, own: Tensor, other: Tensor) -> Tensor:
        context.save_for_backward(own, other)
        joined = own.new_empty(len(own), 4 * own.shape[1])
        first, second, difference, product = joined.chunk(4, 1)
        first.copy_(own)
        second.copy_(other)
        torch.sub(own, other, out=difference)
        torch.mul(own, other, out=product)
        return joined

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        own, other = context.saved_tensors
        of_own, of_other, of_difference, of_product = gradient.chunk(4, 1)
        return (
            (of_own + of_difference).addcmul_(of_product, other),
            (of_other - of_difference).addcmul_(of_product, own),
        )
