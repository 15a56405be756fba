"""Batches of texts."""

from functools import cached_property

import numpy as np

from stagework.core.errors import StageworkError
from stagework.runtime.batching import BatchRng
from stagework.runtime.chunks import Chunks
from stagework.store.columns import Table, ranges
from stagework.store.labels import label_index
from stagework.store.normaliser import Normaliser
from stagework.targets.classes.target import ClassTarget
from stagework.targets.supervised import SupervisedLearner
from stagework.task import Batch
from stagework.tasks.text.models import MODELS
from stagework.tasks.text.settings import Settings


class Learner(SupervisedLearner[Settings]):
    models = MODELS

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser, ClassTarget(normaliser.facts, settings.train))

    def lengths(self, table: Table) -> np.ndarray:
        first, last = table["lengths"][:, 0].astype(np.int64), table["lengths"][:, -1]
        # Rows sort by the first text's rough length, and then by the second's.
        return np.asarray(first // 3 << 32 | last)

    @cached_property
    def _symmetric(self) -> list[int]:
        key, named = "tasks.text.train.symmetric_labels", self.settings.train.symmetric_labels
        if named and not self.normaliser.facts["pairs"]:
            raise StageworkError(
                f"{key} swaps the texts of a pair, and this data has single texts."
            )
        return [label_index(label, self.labels, key) for label in named]

    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        table = chunks.table
        lengths = table["lengths"][rows].astype(np.int64)
        starts = table["tokens"].offsets[rows, None] + lengths.cumsum(1) - lengths
        if rng and self._symmetric:
            swap = np.isin(table["label"][rows], self._symmetric) & (rng.uniform("swap") < 0.5)
            starts[swap], lengths[swap] = starts[swap, ::-1], lengths[swap, ::-1]

        sizes = lengths.T.ravel()
        ids = chunks.read("tokens", np.repeat(starts.T.ravel(), sizes) + ranges(sizes))
        words, tokens = np.unique(ids.astype(np.int64), return_inverse=True)
        batch = {"words": chunks.send(words), "tokens": chunks.send(tokens)}
        for number, side in enumerate(lengths.T):
            mask = np.arange(side.max()) < side[:, None]
            batch[f"mask{number}"] = chunks.send(mask)
            batch[f"slots{number}"] = chunks.send(np.flatnonzero(mask))
        return batch
