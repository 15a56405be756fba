"""Run the boosted trees in torch."""

from collections.abc import Mapping

import torch
from torch import Tensor

from stagework.inputs.number.input import RANK, SCORE
from stagework.supervised.candidates.fitted import Fitted
from stagework.supervised.table.pairs import combined
from stagework.task import Batch


class Trees(Fitted):
    """Moves every row one level down every tree at a time."""

    feature: Tensor
    threshold: Tensor
    below: Tensor  # each node's two children
    value: Tensor
    root: Tensor
    depth: Tensor
    output: Tensor

    def __init__(self, arrays: Mapping[str, Tensor], outputs: int) -> None:
        super().__init__(arrays, outputs)
        depths = self.depth.tolist()
        self._unfinished = [sum(depth > level for depth in depths) for level in range(max(depths))]

    def forward(self, batch: Batch) -> Tensor:
        features = self._features(batch)
        nodes, finished = self.root.expand(features.shape[0], -1), []
        for count in self._unfinished:
            finished.append(nodes[:, count:])
            nodes = nodes[:, :count]
            values = features.gather(1, _at(self.feature, nodes).long())
            nodes = _at(self.below.flatten(), 2 * nodes + (values > _at(self.threshold, nodes)))
        leaves = _at(self.value, torch.cat([nodes, *finished[::-1]], 1))
        of_output = self.output[:, None] == torch.arange(self.outputs, device=leaves.device)
        return leaves @ of_output.float()

    def _features(self, batch: Batch) -> Tensor:
        zeros = 0 * _any_column(batch)
        numbers = [batch[name] for name in sorted(batch) if name.endswith(".number")]
        columns = [zeros, *(number[..., RANK] for number in numbers)]
        columns += [self.mapped(name, batch) for name in self.parts]
        if (pairs := self._buffers.get("pairs")) is not None:
            scores = torch.cat([zeros, *(number[..., SCORE] for number in numbers)], 1)
            first, second = (scores[:, pairs[:, side].long()] for side in (0, 1))
            columns.append(combined(first, second, pairs))
        return torch.cat(columns, 1)


def _at(values: Tensor, nodes: Tensor) -> Tensor:
    return values.index_select(0, nodes.flatten()).view_as(nodes)


def _any_column(batch: Batch) -> Tensor:
    """Return a finite column with a row for each example, for its shape."""
    name = next(name for name in batch if name.rpartition(".")[2] in _ONE_ROW_EACH)
    return batch[name].reshape(batch[name].shape[0], -1)[:, :1].float()


_ONE_ROW_EACH = ("number", "category", "terms", "embedding", "spectrum", "images")
