"""Batches of texts."""

from functools import cached_property

import numpy as np

from stagework.core.errors import StageworkError
from stagework.runtime.batching import BatchRng
from stagework.runtime.chunks import Chunks
from stagework.runtime.token_batches import encoder_batch
from stagework.store.columns import Table, ranges
from stagework.store.labels import label_index, label_kind
from stagework.store.normaliser import Normaliser
from stagework.targets.supervised import SupervisedLearner
from stagework.task import Batch
from stagework.tasks.text.models import MODELS
from stagework.tasks.text.settings import Settings


class Learner(SupervisedLearner[Settings]):
    models = MODELS

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        if self.encoder:
            self.score_batch_size = 64

    def lengths(self, table: Table) -> np.ndarray | None:
        if self.embeddings_suffice and "embedding" in table:
            return None
        if self.encoder and self.encoder["pairs"] != "apart":
            return np.asarray(table["lengths"].sum(1))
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
        if named and label_kind(self.normaliser.facts) != "class":
            raise StageworkError(f"{key} is for classes. Leave it empty.")
        return [label_index(label, self.labels, key) for label in named]

    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        table, batch = chunks.table, self.cached_inputs(chunks, rows)
        if batch and self.embeddings_suffice:
            return batch
        lengths = table["lengths"][rows].astype(np.int64)
        starts = table["tokens"].offsets[rows, None] + lengths.cumsum(1) - lengths
        if rng and self._symmetric:
            swap = np.isin(table["label"][rows], self._symmetric) & (rng.uniform("swap") < 0.5)
            starts[swap], lengths[swap] = starts[swap, ::-1], lengths[swap, ::-1]

        sizes = lengths.T.ravel()
        ids = chunks.read("tokens", np.repeat(starts.T.ravel(), sizes) + ranges(sizes))
        if self.encoder:
            texts = np.split(ids, sizes.cumsum()[:-1])
            arrays = encoder_batch(self.encoder, [texts[n :: len(rows)] for n in range(len(rows))])
            return batch | {name: chunks.send(array) for name, array in arrays.items()}
        words, tokens = np.unique(ids.astype(np.int64), return_inverse=True)
        batch = {"words": chunks.send(words), "tokens": chunks.send(tokens)}
        for number, side in enumerate(lengths.T):
            mask = np.arange(side.max()) < side[:, None]
            batch[f"mask{number}"] = chunks.send(mask)
            batch[f"slots{number}"] = chunks.send(np.flatnonzero(mask))
        return batch
