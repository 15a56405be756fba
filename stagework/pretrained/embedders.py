"""The interface by which each kind of input embeds a block of examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.core.files import write_atomically
from stagework.devices.precision import without_tf32
from stagework.devices.thread_pool import map_on_threads
from stagework.pretrained.network import Encoder
from stagework.store.columns import Table

Embeddings = dict[str, np.ndarray]  # `embedding`, and `units`: its tokens, or 1 for an image
Progress = Callable[[float], None]  # is told the share of the block that is done

_MOST_BATCHES_AT_ONCE = 16  # so that a block has several for each thread


class Embedder(ABC):
    columns: tuple[str, ...]  # of the examples

    def __init__(self, encoder: Encoder, folder: Path, device: torch.device) -> None:
        self.folder = folder
        self.device = device
        self.encoder, self.description = encoder, encoder.description
        self.is_accelerated = device.type != "cpu"

    def in_batches(
        self, embed: Callable[[np.ndarray], Tensor], batches: list[np.ndarray], progress: Progress
    ) -> Tensor:
        """Run `embed` on each batch. On a CPU, threads take whole batches, preparation included."""
        threads = 1 if self.is_accelerated else torch.get_num_threads()
        workers = max(n for n in range(1, _MOST_BATCHES_AT_ONCE + 1) if not threads % n)
        parts = []
        for part in map_on_threads(torch.inference_mode()(embed), batches, workers):
            parts.append(part.cpu())
            progress(len(parts) / len(batches))
        return torch.cat(parts)

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @torch.inference_mode()
    @without_tf32()
    def write_block(self, path: Path, examples: Table, block: range, progress: Progress) -> None:
        inputs, rows = examples.select(*self.columns), np.array(block)
        columns = self.embed(inputs.take(rows), progress)
        inputs.release()
        if len(bad := rows[~np.isfinite(columns["embedding"]).all(1)]):
            raise StageworkError(
                f"the encoder gives numbers that are not finite for {examples['id'][bad[0]]}. "
                "Its weights may be damaged."
            )
        write_atomically(path, safetensors.numpy.save(columns))

    @abstractmethod
    def usual_units(self, examples: Table) -> float:
        """Estimate how many tokens or images an example has."""

    @abstractmethod
    def embed(self, block: Table, progress: Progress) -> Embeddings: ...

    @abstractmethod
    def first_notes(self, examples: Table) -> list[str]:
        """Return what the user should know before waiting for the embeddings."""

    def last_notes(self, examples: int, cut: int) -> list[str]:
        """Return what the user should know of the finished embeddings."""
        return []


def make_embedder(encoder: Encoder, folder: Path, device: torch.device) -> Embedder:
    module = registry.plugin("inputs", encoder.description["input"], "embedder")
    return module.EMBEDDER(encoder.to(device), folder, device)
