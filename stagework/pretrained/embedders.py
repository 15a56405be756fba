"""The interface by which each kind of input embeds a block of examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.devices.setup import pinned
from stagework.devices.thread_pool import map_on_threads
from stagework.pretrained.cache import Embeddings, write_block
from stagework.pretrained.network import Encoder
from stagework.store.columns import Table
from stagework.store.identity import row_hashes
from stagework.task import Batch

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
        self,
        prepare: Callable[[np.ndarray], Mapping[str, np.ndarray]],
        encode: Callable[[Batch], Tensor],
        groups: Iterable[tuple[np.ndarray, int]],
        progress: Progress,
    ) -> Tensor:
        """Embed groups of rows, each with its batch size. Return the rows in order.

        `prepare` makes a batch on the host, and `encode` runs it on the device.
        Rounding depends on a batch's shape. So a short batch is filled with repeats, and a cached
        embedding has the bytes that it would have among any other examples.
        """
        batches = [
            (rows[start : start + size], size)
            for rows, size in groups
            for start in range(0, len(rows), size)
        ]

        def prepared(batch: tuple[np.ndarray, int]) -> Batch:
            arrays = prepare(np.resize(*batch))
            return {name: pinned(array, self.device) for name, array in arrays.items()}

        @torch.inference_mode()
        def encoded(batch: Batch) -> Tensor:
            is_cuda = self.device.type == "cuda"
            return encode(
                {name: batch[name].to(self.device, non_blocking=is_cuda) for name in batch}
            )

        threads = torch.get_num_threads()
        if self.is_accelerated:  # every core prepares, and this thread only queues work
            results: Iterator[Tensor] = map(encoded, map_on_threads(prepared, batches, threads))
        else:  # threads take whole batches
            workers = max(n for n in range(1, _MOST_BATCHES_AT_ONCE + 1) if not threads % n)
            results = map_on_threads(lambda batch: encoded(prepared(batch)), batches, workers)
        parts = []
        for (rows, _), part in zip(batches, results, strict=True):
            parts.append(part[: len(rows)])
            progress(len(parts) / len(batches))
        return torch.cat(parts).cpu()[np.argsort(np.concatenate([rows for rows, _ in batches]))]

    @torch.inference_mode()
    def write_block(
        self, folder: Path, examples: Table, rows: np.ndarray, progress: Progress
    ) -> Path:
        inputs = examples.select(*self.columns)
        columns = self.embed(inputs.take(rows), progress)
        inputs.release()
        if len(bad := rows[~np.isfinite(columns["embedding"]).all(1)]):
            raise StageworkError(
                f"the encoder gives numbers that are not finite for {examples['id'][bad.min()]}. "
                "Its weights may be damaged."
            )
        return write_block(folder, self.hashes(examples, rows), columns)

    def hashes(self, examples: Table, rows: np.ndarray) -> np.ndarray:
        return row_hashes(examples, rows, list(self.columns))

    @abstractmethod
    def rough_units(self, examples: Table) -> np.ndarray:
        """Estimate how many tokens or images each example has."""

    @abstractmethod
    def embed(self, block: Table, progress: Progress) -> Embeddings:
        """Embed the rows, each in a batch whose shape depends on that row alone."""

    @abstractmethod
    def first_notes(self, examples: Table) -> list[str]:
        """Return what the user should know before waiting for the embeddings."""

    def last_notes(self, examples: int, cut: int) -> list[str]:
        """Return what the user should know of the finished embeddings."""
        return []


def make_embedder(encoder: Encoder, folder: Path, device: torch.device) -> Embedder:
    module = registry.plugin("inputs", encoder.description["input"], "embedder")
    return module.EMBEDDER(encoder.to(device), folder, device)
