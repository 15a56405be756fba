"""Run the `embed` stage. Finished blocks are cached, so a killed run resumes."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from functools import cache, partial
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
from stagework.devices.precision import without_tf32
from stagework.devices.setup import choose_device, claim, process_count, threads_each
from stagework.pretrained.cache import Gathered, cached, delete_abandoned
from stagework.pretrained.description import prepared_encoder
from stagework.pretrained.embedders import Embedder, make_embedder
from stagework.pretrained.embeddings import embeddings_file
from stagework.pretrained.folder import SMALLER, prepare_encoder
from stagework.pretrained.network import load_encoder
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table, write_table
from stagework.store.input_keys import input_table

# On a CPU, and elsewhere. A block is some seconds of work, which is the most that a kill loses.
_BLOCK_FLOPS = (3e12, 1e14)
_BLOCK_BYTES = (1 << 26, 1 << 29)
_MOST_ROWS = 4096


def _worker_pool(count: int, gpu_memory: float) -> ProcessPoolExecutor:
    """Start processes. Their results go through files, since a killed sender would hang a pool."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    ranks = context.SimpleQueue()
    for rank in range(count):
        ranks.put(rank)
    return ProcessPoolExecutor(count, context, _start, (ranks, threads_each(count), gpu_memory))


def _start(ranks: Any, threads: int, gpu_memory: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop_when_orphaned()
    os.environ["LOCAL_RANK"] = str(ranks.get())  # which chooses the GPU
    torch.set_num_threads(threads)
    claim(choose_device(), gpu_memory)


@cache
def _embedder(key: str) -> Embedder:
    folder = paths.ENCODER / key
    return make_embedder(load_encoder(folder, prepared_encoder(folder)), folder, choose_device())


@without_tf32()
def _write(key: str, folder: Path, rows: np.ndarray) -> Path:
    examples = input_table(read_table(paths.EXAMPLES), key)
    return _embedder(key).write_block(folder, examples, rows, lambda share: None)


@memory_advice(SMALLER)
@without_tf32()
def embed_examples(
    locks: dict[str, dict[str, Any]],
    code: list[Path],
    gpu_memory: float,
    check_unchanged: Callable[[], None],
) -> None:
    """Embed each input in `locks`. `check_unchanged` raises if the stage's inputs were edited."""
    processes = 1 if torch.backends.mps.is_available() else process_count()
    # A GPU may admit only one process, so with workers this one keeps off them all.
    device = choose_device() if processes == 1 else torch.device("cpu")
    place = f"on the {device}" if processes == 1 else f"in {processes} processes"
    claim(device, gpu_memory)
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
            pool = _worker_pool(processes, gpu_memory) if processes > 1 else None
            embed_missing(key, embedder, examples, blocks, known, pool)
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
    # With workers, this process's embedder is on the CPU whatever theirs are on.
    is_accelerated = embedder.is_accelerated or choose_device().type != "cpu"
    least = max(row_bytes / _BLOCK_BYTES[is_accelerated], 1 / _MOST_ROWS)
    flops = units[rows] * float(embedder.description["flops_per_unit"])
    shares = (flops / _BLOCK_FLOPS[is_accelerated]).clip(least)
    return np.split(rows, np.flatnonzero(np.diff((shares.cumsum() - shares).astype(int))) + 1)


def _in_turn(
    pool: Executor, write: Callable[[np.ndarray], Path], blocks: list[np.ndarray], ahead: int
) -> Iterator[Path]:
    """Yield each block's file in order, with only a few under way, so that a pause is quick."""
    waiting = (pool.submit(write, rows) for rows in blocks)
    running: list[Future[Path]] = []
    while running := [*running, *islice(waiting, ahead - len(running))]:
        yield running.pop(0).result()


def embed_missing(
    key: str,
    embedder: Embedder,
    examples: Table,
    folder: Path,
    known: Gathered,
    workers: Executor | None = None,
) -> None:
    blocks, total = _blocks(embedder, examples, known.missing()), len(examples)

    def pause_for(reason: str | None) -> None:
        if reason:
            done = "All" if known.count() == total else f"{known.count():,} of {total:,}"
            raise Paused(f"{reason}. {done} examples are embedded. Run the same command to go on.")

    with (
        Interrupts() as interrupts,
        progress("Embedding", total, known.count()) as advance,
        workers or ThreadPoolExecutor(2) as pool,
    ):

        def write(rows: np.ndarray) -> Path:
            done = known.count()
            return embedder.write_block(
                folder, examples, rows, lambda share: advance(int(done + share * len(rows)), "")
            )

        written: Iterator[Path] = map(write, blocks)
        if workers:
            written = _in_turn(pool, partial(_write, key, folder), blocks, 2 * process_count())
        elif embedder.is_accelerated:  # one block is read or saved while the device has another
            silently = partial(embedder.write_block, folder, examples, progress=lambda share: None)
            written = _in_turn(pool, silently, blocks, 2)
        for number in range(len(blocks)):
            # The wall time is ignored at first, so that even a short job makes some progress.
            pause_for(interrupts.reason(mind_walltime=number > 0))
            started = time.monotonic()
            try:
                known.add(next(written))
            except BrokenExecutor:
                pause_for(interrupts.reason(mind_walltime=False))
                raise StageworkError(
                    "an embedding process was killed, perhaps for lack of memory. What is "
                    "embedded is kept: run the same command to go on."
                ) from None
            advance(known.count(), "")
            interrupts.took("step", time.monotonic() - started)
        pause_for(interrupts.reason(mind_walltime=False))  # `dvc` may be gone
