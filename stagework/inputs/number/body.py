"""A number's part of a model: its standardised value and its flag, as they are."""

from torch import Tensor

from stagework.inputs.body import Batcher, Body
from stagework.inputs.number.input import NumberInput
from stagework.task import Batch


class NumberBody(Body):
    width = 2

    def __init__(self, input: NumberInput) -> None:
        super().__init__()

    def forward(self, batch: Batch) -> Tensor:
        return batch["number"]


BATCHER = Batcher
BODY = NumberBody
