"""Record who is in each example, and which of a person's examples enrol them."""

from collections import Counter
from typing import Any, Self

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.inputs.input import Arrays, Columns
from stagework.store.columns import Table
from stagework.targets.classes.labels import ClassLabels
from stagework.task import Calibration


class IdentityLabels(ClassLabels):
    noun = "an embedding, for verification"
    extras = ()

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        """Make classes of the training split's people. `split` has kept the others apart."""
        return super().fit(examples, train, held_out[:0])

    def answer_columns(self, predictions: Table) -> Columns:
        return {f"e_{index}": column for index, column in enumerate(predictions["embedding"].T)}

    def no_answers(self) -> Columns:
        return {}

    def answers_differ(
        self, expected: Table, actual: Arrays, chosen: Calibration, tie: float
    ) -> bool:
        return False


def identity_columns(block: Table, seen: Counter[str]) -> dict[str, Any]:
    """Give `identity` and `enrols`, if the block has labels. `seen` counts across blocks."""
    if "label" not in block:
        return {}
    labels, in_turn = list(block["label"]), []
    for label in labels:  # unless named, a person's first, third, fifth... images enrol
        in_turn.append(seen[label] % 2 == 0)
        seen[label] += 1
    return {
        "identity": np.array([stable_hash(label) for label in labels]),
        "enrols": block.columns.get("enrols", np.array(in_turn)),
    }


LABELS = IdentityLabels
