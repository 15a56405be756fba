"""Batches of texts."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.inputs.text.tokens import encoder_batch
from stagework.store.batching import BatchRng
from stagework.store.columns import Table, ranges
from stagework.store.labels import label_index, label_kind
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.text.models import MODELS, READ_GRIDS, moved_offsets
from stagework.supervised.text.settings import Settings
from stagework.task import Batch


class Learner(SupervisedLearner[Settings]):
    models = MODELS
    free_axes = (0, 1)
    _reads_grids = False

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        if self.encoder:
            self.score_batch_size = 64

    def prepare(self, model: nn.Module, train: Table) -> None:
        super().prepare(model, train)
        own = self.custom_additions  # which are promised real tokens
        self._reads_grids = type(model) in READ_GRIDS and not (own.augmentations or own.objectives)

    def moved_rows(self, name: str, earlier: Normaliser) -> tuple[np.ndarray, Tensor] | None:
        if not name.endswith("words.offsets.weight"):
            return None
        widths = {own.arrays["vectors"].shape[1] for own in (earlier, self.normaliser)}
        return moved_offsets(earlier, self.normaliser) if len(widths) == 1 else None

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

    def export_plan(self, chunks: Chunks) -> dict[str, Any]:
        return {}

    def inputs_from(self, arrays: Batch) -> Batch:
        if self.encoder:
            return arrays
        batch, words = {}, []
        for side in range(len(arrays) // 2):
            mask = batch[f"mask{side}"] = arrays[f"mask{side}"]
            slots = batch[f"slots{side}"] = mask.flatten().nonzero()[:, 0]
            torch._check(slots.shape[0] > 0)
            words.append(arrays[f"ids{side}"].flatten().index_select(0, slots))
        batch["words"] = torch.cat(words)
        return batch | {"tokens": torch.arange(batch["words"].shape[0])}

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
            for name, array in arrays.items():
                longest = array.shape[1]
                if rng and chunks.padded_length(longest) <= self.encoder["max_tokens"]:
                    array = np.pad(array, ((0, 0), (0, chunks.padded_length(longest) - longest)))
                batch[name] = chunks.send(array)
            return batch
        if rng and self._reads_grids and chunks.rounds_lengths:
            return _grids(chunks, ids, lengths)
        words, tokens = np.unique(ids.astype(np.int64), return_inverse=True)
        batch = {"words": chunks.send(words), "tokens": chunks.send(tokens)}
        for number, side in enumerate(lengths.T):
            mask = np.arange(side.max()) < side[:, None]
            batch[f"mask{number}"] = chunks.send(mask)
            batch[f"slots{number}"] = chunks.send(np.flatnonzero(mask))
        return batch


def _grids(chunks: Chunks, ids: np.ndarray, lengths: np.ndarray) -> Batch:
    """A batch whose `words` fill padded grids, in which each text's last word is repeated."""
    batch, places = {}, []
    ends = lengths.T.cumsum().reshape(lengths.T.shape)
    for number, (side, end) in enumerate(zip(lengths.T[..., None], ends[..., None], strict=True)):
        place = np.arange(chunks.padded_length(side.max()))
        batch[f"mask{number}"] = chunks.send(place < side)
        places.append(np.minimum(end - side + place, end - 1).ravel())
    return batch | {"words": chunks.send(ids[np.concatenate(places)].astype(np.int64))}
