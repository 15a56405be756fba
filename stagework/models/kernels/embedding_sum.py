"""A sum of embeddings with a faster gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class SumOfRows(torch.autograd.Function):
    """Sums rows of a table. torch's own CPU gradient sorts slowly, and adds rows singly."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor) -> Tensor:
        context.rows, context.count = rows.numpy(), len(table)
        return functional.embedding_bag(rows, table.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows = context.rows.ravel().astype(np.int16)  # which numpy sorts by radix
        steps = torch.from_numpy(rows.argsort(kind="stable") // context.rows.shape[1])
        uses = np.bincount(rows, minlength=context.count)
        starts = torch.from_numpy(uses.cumsum() - uses)
        return functional.embedding_bag(steps, gradient.contiguous(), starts, mode="sum"), None
