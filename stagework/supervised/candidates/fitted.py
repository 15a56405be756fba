"""Run the fitted candidates in torch, from the arrays that `baseline` wrote."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from stagework.inputs.number.body import piecewise
from stagework.supervised.candidates.features import (
    GRID_SIDES,
    LINEAR_BINS,
    PARTS,
    averaging,
    part_of,
)
from stagework.task import Batch


class Fitted(nn.Module):
    """Holds arrays under their names. A buffer's name may have no dot, so it has a colon."""

    def __init__(self, arrays: Mapping[str, Tensor], outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        for name, array in arrays.items():
            self.register_buffer(name, array)
        names = (name.replace(":", ".") for name in arrays)
        self.parts = sorted(name for name in names if part_of(name) in PARTS)

    def reads(self, part: str) -> bool:
        return part in map(part_of, self.parts)

    def mapped(self, name: str, batch: Batch) -> Tensor:
        """Multiply one part of an input, such as its terms, with that part's weights."""
        weights, part, values = self.get_buffer(name.replace(".", ":")), part_of(name), batch[name]
        if part == "category":
            return weights[values]
        if part == "terms":
            return (batch[f"{name.removesuffix(part)}weights"][:, None] @ weights[values])[:, 0]
        if part == "number":
            return piecewise(values, LINEAR_BINS).flatten(1) @ weights
        if part == "spectrum":
            return values @ weights
        if part == "embedding":
            return values @ weights / len(weights) ** 0.5
        for length in values.shape[2:]:
            cells = torch.tensor(averaging(int(length), GRID_SIDES[part]), device=values.device)
            values = values.movedim(2, -1) @ cells
        return values.flatten(1) @ weights


class Linear(Fitted):
    bias: Tensor

    def forward(self, batch: Batch) -> Tensor:
        return sum((self.mapped(name, batch) for name in self.parts), self.bias)
