"""What the linear model and the trees share: the rows, their features and the kind of loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from stagework.inputs.number.input import BLANK, RANK, SCORE
from stagework.store.columns import Table
from stagework.store.input_keys import by_input, input_table
from stagework.store.normaliser import Normaliser
from stagework.supervised.table.settings import LINEAR_BINS


@dataclass(frozen=True)
class Problem:
    """Turns labels into targets, and scores logits as the network's head would give them."""

    kind: str  # class, multilabel or number
    outputs: int
    mean: float = 0
    deviation: float = 1

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Problem":
        scale = facts.get("label_mean", 0), facts.get("label_deviation", 1)
        return cls(facts["label_kind"], len(facts.get("labels", [])) or 1, *scale)

    @property
    def is_binary(self) -> bool:
        """Whether one logit serves, that of the second class against the first."""
        return self.kind == "class" and self.outputs == 2

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Return a column for each logit that is fitted."""
        if self.kind == "class":
            return np.equal.outer(labels, range(self.is_binary, self.outputs)).astype(np.float32)
        scaled = (labels - self.mean) / self.deviation
        return scaled.reshape(len(labels), -1).astype(np.float32)

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        if self.kind == "number":
            return float(np.square(logits - targets).mean())
        if self.kind == "class" and not self.is_binary:
            return float(-(special.log_softmax(logits, 1) * targets).sum(1).mean())
        return float((np.logaddexp(0, logits) - logits * targets).sum(1).mean())

    def as_outputs(self, values: np.ndarray) -> np.ndarray:
        """Give the first of two classes its logit of zero, along the last axis."""
        padding = [(0, 0)] * (values.ndim - 1) + [(int(self.is_binary), 0)]
        return np.pad(values, padding).astype(np.float32)


def linear_features(chunks: Table, normaliser: Normaliser) -> dict[str, Any]:
    """Return a matrix for each part of each input. `candidates.Additive` is the same in torch."""
    parts: dict[str, Any] = {}
    for key, entry in by_input(normaliser.facts).items():
        view = input_table(chunks, key)
        if "number" in view:
            numbers = view["number"]
            filled = (numbers[..., RANK, None] * LINEAR_BINS - np.arange(LINEAR_BINS)).clip(0, 1)
            encoded = np.concatenate([numbers[..., [SCORE, BLANK]], filled], -1, dtype=np.float32)
            parts[f"{key}.number"] = encoded.reshape(len(chunks), -1)
        if "category" in view:
            cells = np.ones(len(chunks), np.float32), view["category"], np.arange(len(chunks) + 1)
            shape = len(chunks), len(entry["categories"]) + 1
            parts[f"{key}.category"] = sparse.csr_matrix(cells, shape)
        if "terms" in view:
            cells = view["weights"].values, view["terms"].values, view["terms"].offsets
            shape = len(chunks), len(entry["terms"]) + 1
            parts[f"{key}.terms"] = sparse.csr_matrix(cells, shape, copy=True)
        if "embedding" in view:
            mean, deviation = (
                normaliser.arrays[f"{key}.embedding_{n}"] for n in ("mean", "deviation")
            )
            parts[f"{key}.embedding"] = (view["embedding"] - mean) / (deviation * len(mean) ** 0.5)
    return parts
