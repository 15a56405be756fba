"""The torch side of an input: its batches as tensors, and its part of a model."""

from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.inputs.input import Input
from stagework.pretrained.network import Encoder, load_encoder
from stagework.store.batching import BatchRng
from stagework.task import Batch

InputType = TypeVar("InputType", bound=Input[Any, Any])


class Batcher(Generic[InputType]):
    """Turns what an input collates into the tensors that models read."""

    free_axes: tuple[int, ...] = (0,)  # of an exported graph's inputs: those that may vary
    score_batch_size = 256
    augment = AugmentSettings()  # the learner sets it

    def __init__(self, input: InputType) -> None:
        self.input = input

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        arrays = self.input.collate(chunks, rows, rng)
        return self.tensors({name: chunks.send(array) for name, array in arrays.items()})

    def crop(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, column: str) -> Tensor:
        """Cut a column that holds a label for each position, as `batch` cuts the input."""
        raise NotImplementedError

    def tensors(self, collated: Batch) -> Batch:
        """Finish a collated batch. An exported graph includes this step."""
        return collated


class Body(nn.Module):
    """An input's network: from its part of a batch to one vector for each example."""

    width: int  # of that vector


class EncoderBody(Body):
    """A frozen pretrained encoder. Until `load` is called, it reads the cached embeddings."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, input: Input[Any, Any]) -> None:
        super().__init__()
        for name in ("mean", "deviation"):
            values = torch.tensor(input.arrays[f"embedding_{name}"])
            self.register_buffer(name, values, persistent=False)
        self.width = len(self.mean)
        self.encoder: Encoder | None = None
        self._input = input

    def load(self, folder: Path | None = None) -> None:
        self.encoder = load_encoder(folder or self._input.encoder_folder, self._input.state.encoder)

    def embedding(self, batch: Batch) -> Tensor:
        return batch["embedding"] if self.encoder is None else self.encoder(batch)[0]

    def standardised(self, embedding: Tensor) -> Tensor:
        return (embedding - self.mean) / self.deviation

    def forward(self, batch: Batch) -> Tensor:
        return self.standardised(self.embedding(batch))
