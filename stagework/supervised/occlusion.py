"""Explain an answer by how it changes when a part of the input is taken away.

Only predictions are needed, so the same method serves a blend, an ensemble and an export.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stagework.inputs.input import Columns
from stagework.store.columns import Table
from stagework.supervised.predictor import Network

REASONS = 3  # for each answer


@dataclass(frozen=True)
class Occlusion:
    network: Network
    examples: Table
    predictions: Table

    def effects(self, rows: np.ndarray, changed: Columns) -> np.ndarray:
        """Return the evidence that these examples' answers lose when their columns are changed."""
        answered, evidence = self.predictions.take(rows), self.network.labels.evidence
        after = self.network.predictions(self.examples.take(rows).columns | changed)
        return evidence(answered, answered) - evidence(after, answered)

    def strength(self, effects: np.ndarray) -> np.ndarray:
        """A number is explained by what raises or lowers it, and a label by what supports it."""
        return np.abs(effects) if self.network.labels.is_ordered else effects

    def strongest(self, effects: np.ndarray) -> np.ndarray:
        return np.argsort(-self.strength(effects), kind="stable")

    def columns(self, parts: Sequence[Mapping[str, float]]) -> Columns:
        """Return `reason_1`, `effect_1` and so on, from the effects of each example's parts."""
        names = np.full((REASONS, len(parts)), None, object)
        sizes = np.full((REASONS, len(parts)), np.nan)
        for row, named in enumerate(parts):
            labels, effects = list(named), np.array(list(named.values()))
            for rank, place in enumerate(self.strongest(effects)[:REASONS]):
                if self.strength(effects[place]) > 1e-4 * self.network.labels.scale:
                    names[rank, row], sizes[rank, row] = labels[place], f"{effects[place]:.4g}"
        columns: Columns = {}
        for rank in range(REASONS):
            columns |= {f"reason_{rank + 1}": list(names[rank]), f"effect_{rank + 1}": sizes[rank]}
        return columns
