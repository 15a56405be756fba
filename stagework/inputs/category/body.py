"""A category's part of a model: a learnt vector for each value."""

from torch import Tensor, nn

from stagework.inputs.body import Batcher, Body
from stagework.inputs.category.input import CategoryInput
from stagework.task import Batch

_WIDEST = 32


class CategoryBody(Body):
    def __init__(self, input: CategoryInput) -> None:
        super().__init__()
        count = len(input.state.categories) + 1
        self.width = min(count, _WIDEST)
        self.vectors = nn.Embedding(count, self.width)
        # Small, so that a value which training never met adds little.
        nn.init.normal_(self.vectors.weight, std=0.1)

    def forward(self, batch: Batch) -> Tensor:
        return self.vectors(batch["category"])


BATCHER = Batcher
BODY = CategoryBody
