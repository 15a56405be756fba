"""Batches of texts."""

from functools import cached_property

import numpy as np
from torch import nn

from stagework.core.errors import StageworkError
from stagework.engine.batches import Chunks, Draws
from stagework.engine.classifier import Classifier, Majority
from stagework.store.columns import Table, ranges
from stagework.store.labels import label_index
from stagework.task import Batch
from stagework.tasks.text.learning.ensemble import Ensemble
from stagework.tasks.text.learning.models import Bag, Decomposable, Esim
from stagework.tasks.text.settings import Settings


class Learner(Classifier[Settings]):
    def build(self, model: str) -> nn.Module:
        if model == "majority":
            return Majority(self.normaliser.facts["label_counts"])
        if model.startswith("decomposable"):
            return Decomposable(self.normaliser, self.settings.model, intra=model.endswith("intra"))
        kind = {"bag": Bag, "esim": Esim, "ensemble": Ensemble}[model]
        return kind(self.normaliser, self.settings.model)

    def lengths(self, table: Table) -> np.ndarray:
        first, last = table["lengths"][:, 0].astype(np.int64), table["lengths"][:, -1]
        return np.asarray(
            first // 3 << 32 | last
        )  # first texts of about one length, by the second's

    @cached_property
    def _symmetric(self) -> list[int]:
        key, named = "tasks.text.train.symmetric_labels", self.settings.train.symmetric_labels
        if named and not self.normaliser.facts["pairs"]:
            raise StageworkError(
                f"{key} swaps the texts of a pair, and this data has single texts."
            )
        return [label_index(label, self.labels, key) for label in named]

    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        table = chunks.table
        lengths = table["lengths"][rows].astype(np.int64)
        starts = table["tokens"].offsets[rows, None] + lengths.cumsum(1) - lengths
        if draws and self._symmetric:
            swap = np.isin(table["label"][rows], self._symmetric) & (draws.uniform("swap") < 0.5)
            starts[swap], lengths[swap] = starts[swap, ::-1], lengths[swap, ::-1]

        sizes = lengths.T.ravel()
        ids = chunks.read("tokens", np.repeat(starts.T.ravel(), sizes) + ranges(sizes))
        words, tokens = np.unique(ids.astype(np.int64), return_inverse=True)
        batch = {"words": chunks.send(words), "tokens": chunks.send(tokens)}
        for number, side in enumerate(lengths.T):
            mask = np.arange(side.max()) < side[:, None]
            batch[f"mask{number}"] = chunks.send(mask)
            batch[f"slots{number}"] = chunks.send(np.flatnonzero(mask))
        return batch | self.labelled(chunks, rows)
