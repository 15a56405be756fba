"""Batches of words as tensors."""

import numpy as np
from torch import Tensor

from stagework.devices.chunks import Chunks
from stagework.inputs.body import Batcher
from stagework.inputs.words.input import WordsInput
from stagework.store.batching import BatchRng


class WordsBatcher(Batcher[WordsInput]):
    free_axes = (0, 1)
    score_batch_size = 32

    def crop(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, column: str) -> Tensor:
        """Pad with -1, which is no output's number."""
        index, is_word = chunks.table[column].grid(rows)
        return chunks.send(np.where(is_word, chunks.read(column, index), -1).astype(np.int64))


BATCHER = WordsBatcher
