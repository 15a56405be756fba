"""Sharing the blocks of `embed` among processes, one for each GPU."""

import multiprocessing
import os
import signal
from collections.abc import Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch

from stagework.core import paths
from stagework.core.files import read_json
from stagework.core.orphans import stop_when_orphaned
from stagework.io.encoders.description import DESCRIPTION
from stagework.models.pretrained.encoder import ENCODERS
from stagework.models.pretrained.network import load_network
from stagework.pipeline.embedders import EMBEDDERS, Columns, Embedder
from stagework.runtime.devices import choose_device, set_up_host, threads_each
from stagework.store.hdf5 import read_table


class Workers(ProcessPoolExecutor):
    """They write nothing, so a signal may end them at any moment."""

    def __init__(self, count: int, blocks: Iterable[np.ndarray]) -> None:
        """`blocks` has the rows of each block, in the order in which they will be asked for."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ranks = context.SimpleQueue()
        for rank in range(count):
            ranks.put(rank)
        super().__init__(count, context, _start, (ranks, threads_each(count)))
        self._ahead, self._waiting = 2 * count, iter(blocks)
        self._running: dict[int, Future[Columns]] = {}

    def embed(self, rows: np.ndarray) -> Columns:
        for block in islice(self._waiting, self._ahead - len(self._running)):
            self._running[block[0]] = self.submit(_embed, block)
        # A block that was kept, but is damaged, is not among those that were foreseen.
        return (self._running.pop(rows[0], None) or self.submit(_embed, rows)).result()


def _start(ranks: Any, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop_when_orphaned()
    os.environ["LOCAL_RANK"] = str(ranks.get())  # which chooses the GPU
    torch.set_num_threads(threads)
    set_up_host()


@cache
def _embedder() -> Embedder:
    description, device = read_json(paths.ENCODER / DESCRIPTION), choose_device()
    kind = description["input"]
    encoder = ENCODERS[kind](load_network(paths.ENCODER), paths.ENCODER, description)
    return EMBEDDERS[kind](encoder.eval().to(device), device)


def _embed(rows: np.ndarray) -> Columns:
    return _embedder().embed_rows(read_table(paths.EXAMPLES), rows, lambda share: None)
