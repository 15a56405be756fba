"""Run the `embed` stage. Finished blocks are cached, so a killed run resumes."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework.config import registry
from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.core.hashing import file_digest
from stagework.core.interrupts import Interrupts, stop_when_orphaned
from stagework.core.log import progress, say
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, process_count, set_up_host, threads_each
from stagework.pretrained.cache import Gathered, cached, delete_abandoned
from stagework.pretrained.description import prepared_encoder
from stagework.pretrained.embedders import Embedder, make_embedder
from stagework.pretrained.embeddings import embeddings_file
from stagework.pretrained.folder import SMALLER, prepare_encoder
from stagework.pretrained.network import load_encoder
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table, write_table
from stagework.store.input_keys import input_table

_BLOCK_FLOPS = 3e12  # some seconds of a CPU's work, which is the most that a kill loses
_BLOCK_BYTES = 1 << 26
_MOST_ROWS = 4096


class Workers(ProcessPoolExecutor):
    """Process pool for `embed`. Results go through files, since a killed sender would hang it."""

    def __init__(self, key: str, count: int, folder: Path, blocks: list[np.ndarray]) -> None:
        """Start the pool. `blocks` has each block's rows."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ranks = context.SimpleQueue()
        for rank in range(count):
            ranks.put(rank)
        super().__init__(count, context, _start, (ranks, threads_each(count)))
        self._ahead = 2 * count
        self._waiting = (self.submit(_write, key, folder, rows) for rows in blocks)
        self._running: list[Future[Path]] = []

    def next_block(self) -> Path:
        self._running += islice(self._waiting, self._ahead - len(self._running))
        return self._running.pop(0).result()


def _start(ranks: Any, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop_when_orphaned()
    os.environ["LOCAL_RANK"] = str(ranks.get())  # which chooses the GPU
    torch.set_num_threads(threads)
    set_up_host()


@cache
def _embedder(key: str) -> Embedder:
    folder = paths.ENCODER / key
    return make_embedder(load_encoder(folder, prepared_encoder(folder)), folder, choose_device())


def _write(key: str, folder: Path, rows: np.ndarray) -> Path:
    examples = input_table(read_table(paths.EXAMPLES), key)
    return _embedder(key).write_block(folder, examples, rows, lambda share: None)


@memory_advice(SMALLER)
def embed_examples(
    locks: dict[str, dict[str, Any]], code: list[Path], check_unchanged: Callable[[], None]
) -> None:
    """Embed each input in `locks`. `check_unchanged` raises if the stage's inputs were edited."""
    processes = 1 if torch.backends.mps.is_available() else process_count()
    # A GPU may admit only one process, so with workers this one keeps off them all.
    device = choose_device() if processes == 1 else torch.device("cpu")
    place = f"on the {device}" if processes == 1 else f"in {processes} processes"
    set_up_host()
    # Another of any of these may round differently.
    machine = [choose_device().type, torch.__version__, torch.backends.cpu.get_cpu_capability()]
    digests = list(map(file_digest, code))
    for key, lock in locks.items():
        examples, folder = input_table(read_table(paths.EXAMPLES), key), paths.ENCODER / key
        encoder = prepare_encoder(lock, examples, folder, device)
        if not registry.plugin("inputs", lock["input"], "embedder").EMBEDDER:
            write_table(embeddings_file(key), Table({}, {"notes": []}))
            continue
        embedder = make_embedder(encoder, folder, device)
        identity = [key, lock, embedder.description, machine, digests]
        with cached(identity, embedder.hashes(examples, np.arange(len(examples)))) as (
            blocks,
            known,
        ):
            count, name = len(examples) - known.count(), lock["encoder"]["name"]
            others = f"; {known.count():,} more are cached" if known.count() else ""
            say(f"Embedding {count:,} examples with {name} {place}{others}")
            for note in (notes := embedder.first_notes(examples)):
                say(note)
            _embed_missing(key, embedder, examples, blocks, known, processes)
            _write_embeddings(embeddings_file(key), embedder, known, notes)
    check_unchanged()
    delete_abandoned(len(locks))


def _write_embeddings(path: Path, embedder: Embedder, known: Gathered, notes: list[str]) -> None:
    with TableWriter(path) as writer:
        cut = 0
        for columns in known.in_order():
            writer.append(Table({name: columns[name] for name in ("embedding", "units")}))
            cut += int(np.sum(columns.get("cut", 0)))
        last_notes = embedder.last_notes(writer.rows, cut)
        writer.meta = {"notes": notes + last_notes}
    for note in last_notes:
        say(note)


def _blocks(embedder: Embedder, examples: Table, rows: np.ndarray) -> list[np.ndarray]:
    """Cut the rows into blocks of similar examples, which fill their batches well."""
    if not len(rows):
        return []
    units = embedder.rough_units(examples)
    rows = rows[np.argsort(-units[rows], kind="stable")]
    row_bytes = examples.select(*embedder.columns).nbytes / len(examples)
    least = max(row_bytes / _BLOCK_BYTES, 1 / _MOST_ROWS)
    shares = (units[rows] * (embedder.description["flops_per_unit"] / _BLOCK_FLOPS)).clip(least)
    return np.split(rows, np.flatnonzero(np.diff((shares.cumsum() - shares).astype(int))) + 1)


def _embed_missing(
    key: str, embedder: Embedder, examples: Table, folder: Path, known: Gathered, processes: int
) -> None:
    blocks, total = _blocks(embedder, examples, known.missing()), len(examples)

    def pause_for(reason: str | None) -> None:
        if reason:
            done = "All" if known.count() == total else f"{known.count():,} of {total:,}"
            raise Paused(f"{reason}. {done} examples are embedded. Run the same command to go on.")

    with (
        Interrupts() as interrupts,
        progress("Embedding", total, known.count()) as advance,
        Workers(key, processes, folder, blocks) if processes > 1 else nullcontext() as workers,
    ):

        def write(rows: np.ndarray, done: int) -> Path:
            def show(share: float) -> None:
                advance(int(done + share * len(rows)), "")

            if workers is None:
                return embedder.write_block(folder, examples, rows, show)
            try:
                show(0)
                return workers.next_block()
            except BrokenExecutor:
                pause_for(interrupts.reason(mind_walltime=False))
                raise StageworkError(
                    "an embedding process was killed, perhaps for lack of memory. What is "
                    "embedded is kept: run the same command to go on."
                ) from None

        for number, rows in enumerate(blocks):
            # The wall time is ignored at first, so that even a short job makes some progress.
            pause_for(interrupts.reason(mind_walltime=number > 0))
            started = time.monotonic()
            known.add(write(rows, known.count()))
            interrupts.took("step", time.monotonic() - started)
        pause_for(interrupts.reason(mind_walltime=False))  # `dvc` may be gone
