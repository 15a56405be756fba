"""Find the mean and standard deviation of the training split's numbers."""

from typing import Self

import numpy as np
from pydantic import Field

from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.inputs.input import Columns
from stagework.store.columns import Table, each
from stagework.targets.labels import Labels

_ANSWERS = ("value", "low", "high")


class NumberLabels(Labels):
    noun = "a number"
    is_geometric = is_ordered = True
    extras = ("explain",)

    mean: float = Field(alias="label_mean")
    deviation: float = Field(alias="label_deviation")

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        values = np.fromiter(map(float, each(examples, train, "label")), np.float64)
        low, high = values.min(), values.max()
        with np.errstate(over="ignore"):
            mean, deviation = float(values.mean()), float(values.std())
        if low == high or not 0 < deviation < np.inf:
            raise StageworkError(
                f"the training split's numbers run from {low:.15g} to {high:.15g}, which leaves "
                "nothing that can be learnt. Check the label column and what ingest skipped."
            )
        say(
            f"Training numbers: from {low:.7g} to {high:.7g}, with the median "
            f"{np.median(values):.7g}, the mean {mean:.7g} and the standard deviation "
            f"{deviation:.7g}"
        )
        return cls(label_mean=mean, label_deviation=deviation)

    @property
    def scale(self) -> float:
        return self.deviation

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Parse the numbers, unscaled and in double precision, which dates and prices need."""
        return {"label": np.fromiter(map(float, block["label"]), np.float64, len(block))}

    def answer_columns(self, predictions: Table) -> Columns:
        return {name: predictions[name] for name in _ANSWERS}

    def no_answers(self) -> Columns:
        return dict.fromkeys(_ANSWERS, np.zeros(0))

    def evidence(self, predictions: Table, answered: Table) -> np.ndarray:
        return predictions["value"]


LABELS = NumberLabels
