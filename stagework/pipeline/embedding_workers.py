"""Sharing the blocks of `embed` among processes, one for each GPU."""

import multiprocessing
import os
import signal
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from stagework.core import paths
from stagework.core.files import read_json
from stagework.core.orphans import stop_when_orphaned
from stagework.io.encoders.description import DESCRIPTION
from stagework.models.pretrained.encoder import ENCODERS
from stagework.models.pretrained.network import load_network
from stagework.pipeline.embedders import EMBEDDERS, Embedder
from stagework.runtime.devices import choose_device, set_up_host, threads_each
from stagework.store.hdf5 import read_table


class Workers(ProcessPoolExecutor):
    """They answer with files. One that died while it sent a long answer would hang the pool."""

    def __init__(self, count: int, blocks: dict[Path, range]) -> None:
        """`blocks` has the rows of each block, in the order in which they will be asked for."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ranks = context.SimpleQueue()
        for rank in range(count):
            ranks.put(rank)
        super().__init__(count, context, _start, (ranks, threads_each(count)))
        self._ahead, self._waiting = 2 * count, iter(blocks.items())
        self._running: dict[Path, Future[None]] = {}

    def write_block(self, path: Path, rows: range) -> None:
        for block in islice(self._waiting, self._ahead - len(self._running)):
            self._running[block[0]] = self.submit(_write, *block)
        # A block that was kept, but is damaged, is not among those that were foreseen.
        (self._running.pop(path, None) or self.submit(_write, path, rows)).result()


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


def _write(path: Path, rows: range) -> None:
    _embedder().write_block(path, read_table(paths.EXAMPLES), rows, lambda share: None)
