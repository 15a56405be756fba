"""Batches of texts as tensors, and a text's network in a model of several inputs."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.inputs.body import Batcher, Body
from stagework.inputs.input import Arrays
from stagework.inputs.text.input import TextInput
from stagework.layers.sequences import Sides
from stagework.store.batching import BatchRng
from stagework.task import Batch


class TextBatcher(Batcher[TextInput]):
    free_axes = (0, 1)
    reads_grids = False  # whether the model also takes `words` that fill padded grids

    def __init__(self, input: TextInput) -> None:
        super().__init__(input)
        self.score_batch_size = 64 if input.state.encoder or input.has_terms else 256
        if input.state.encoder.get("windows", 1) > 1:
            self.score_batch_size = 16

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        arrays, encoder = self.input.collate(chunks, rows, rng), self.input.state.encoder
        if encoder and rng:
            arrays = _rounded(arrays, chunks, encoder["max_tokens"])
        if not encoder and rng and self.reads_grids and chunks.rounds_lengths:
            batch = _grids(_rounded(arrays, chunks, math.inf))
        else:  # on the host, since a device would have to be waited for
            batch = self.tensors({name: torch.from_numpy(arrays[name]) for name in arrays})
        return {name: chunks.send(values) for name, values in batch.items()}

    def tensors(self, collated: Batch) -> Batch:
        """Without an encoder, drop the padding, and list each distinct word once."""
        if self.input.state.encoder:
            return collated
        batch: Batch = {name: collated[name] for name in collated if name in ("terms", "weights")}
        real_ids = []
        for side in range(sum(name.startswith("ids") for name in collated)):
            mask = batch[f"mask{side}"] = collated[f"mask{side}"]
            slots = batch[f"slots{side}"] = mask.flatten().nonzero()[:, 0]
            if torch.compiler.is_exporting():  # since it imports sympy
                torch._check(slots.shape[0] > 0)
            real_ids.append(collated[f"ids{side}"].flatten().index_select(0, slots))
        ids = torch.cat(real_ids)
        if torch.compiler.is_exporting():
            return batch | {"words": ids, "tokens": torch.arange(ids.shape[0])}
        words, tokens = torch.unique(ids, return_inverse=True)
        return batch | {"words": words, "tokens": tokens}


def _rounded(arrays: Arrays, chunks: Chunks, limit: float) -> Arrays:
    """Pad to one of a few lengths, since an accelerator is faster on shapes that it has met."""

    def padded(array: np.ndarray) -> np.ndarray:
        length = chunks.padded_length(array.shape[1])
        is_padded = array.shape[1] < length <= limit
        return np.pad(array, ((0, 0), (0, length - array.shape[1]))) if is_padded else array

    return arrays | {name: padded(arrays[name]) for name in arrays if name != "windows"}


def _grids(arrays: Arrays) -> Batch:
    """Return `words` that fill the padded grids, by repeating each text's last word."""
    masks = {name: array for name, array in arrays.items() if name.startswith("mask")}
    words = []
    for side, mask in enumerate(masks.values()):
        places = np.minimum(np.arange(mask.shape[1]), mask.sum(1, keepdims=True) - 1)
        words.append(np.take_along_axis(arrays[f"ids{side}"], places, 1).ravel())
    return masks | {"words": np.concatenate(words)}


class MeanOfWords(Body):
    def __init__(self, input: TextInput) -> None:
        super().__init__()
        vectors = torch.tensor(input.arrays["vectors"])
        self.words = nn.Embedding.from_pretrained(vectors, freeze=not input.state.learnt)
        self.width = vectors.shape[1]

    def forward(self, batch: Batch) -> Tensor:
        tokens = self.words(batch["words"]).index_select(0, batch["tokens"])
        return Sides(batch).pool(tokens, with_max=False, average=True) * self.width**0.5


BATCHER = TextBatcher
BODY = MeanOfWords
