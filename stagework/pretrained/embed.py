"""Run the `embed` stage. Finished blocks are kept, so a killed run resumes."""

import fcntl
import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.core.hashing import file_digest
from stagework.core.interrupts import Interrupts, stop_when_orphaned
from stagework.core.log import progress, say
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, process_count, set_up_host, threads_each
from stagework.pretrained.description import prepared_encoder
from stagework.pretrained.embedders import Embedder, Embeddings, make_embedder
from stagework.pretrained.embeddings import embeddings_file
from stagework.pretrained.folder import SMALLER, prepare_encoder
from stagework.pretrained.network import load_encoder
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.input_keys import input_table

_BLOCK_FLOPS = 1.5e12  # some seconds of a CPU's work, which is the most that a kill loses
_BLOCK_BYTES = 1 << 26
_FEWEST_ROWS, _MOST_ROWS = 32, 2048


class Workers(ProcessPoolExecutor):
    """Process pool for `embed`. Results go through files, since a killed sender would hang it."""

    def __init__(self, key: str, count: int, blocks: dict[Path, range]) -> None:
        """Start the pool. `blocks` has each block's rows, in the order they will be asked for."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ranks = context.SimpleQueue()
        for rank in range(count):
            ranks.put(rank)
        super().__init__(count, context, _start, (ranks, threads_each(count)))
        self._ahead, self._waiting = 2 * count, iter(blocks.items())
        self._key = key
        self._running: dict[Path, Future[None]] = {}

    def write_block(self, path: Path, rows: range) -> None:
        for block in islice(self._waiting, self._ahead - len(self._running)):
            self._running[block[0]] = self.submit(_write, self._key, *block)
        # A block that was kept, but is damaged, is not among those that were foreseen.
        (self._running.pop(path, None) or self.submit(_write, self._key, path, rows)).result()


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


def _write(key: str, path: Path, rows: range) -> None:
    examples = input_table(read_table(paths.EXAMPLES), key)
    _embedder(key).write_block(path, examples, rows, lambda share: None)


@memory_advice(SMALLER)
def embed_examples(
    locks: dict[str, dict[str, Any]], files: Iterable[Path], check_unchanged: Callable[[], None]
) -> None:
    """Embed each input in `locks`. `check_unchanged` raises if the stage's `files` were edited."""
    processes = 1 if torch.backends.mps.is_available() else process_count()
    # A GPU may admit only one process, so with workers this one keeps off them all.
    device = choose_device() if processes == 1 else torch.device("cpu")
    place = f"on the {device}" if processes == 1 else f"in {processes} processes"
    set_up_host()
    with _work_folder(files) as work_folder:
        for key, lock in locks.items():
            examples, folder = input_table(read_table(paths.EXAMPLES), key), paths.ENCODER / key
            encoder = prepare_encoder(lock, examples, folder, device)
            embedder = make_embedder(encoder, folder, device)
            say(f"Embedding {len(examples):,} examples with {lock['encoder']['name']} {place}")
            blocks = _blocks(key, embedder, examples, work_folder, processes)
            _write_embeddings(embeddings_file(key), embedder, examples, blocks)
        check_unchanged()  # before the blocks are deleted


def _write_embeddings(
    path: Path, embedder: Embedder, examples: Table, blocks: Iterator[Embeddings]
) -> None:
    for note in (first_notes := embedder.first_notes(examples)):
        say(note)
    with TableWriter(path) as writer:
        cut = 0
        for columns in blocks:
            writer.append(Table({name: columns[name] for name in ("embedding", "units")}))
            cut += int(np.sum(columns.get("cut", 0)))
        last_notes = embedder.last_notes(len(examples), cut)
        writer.meta = {"notes": first_notes + last_notes}
    for note in last_notes:
        say(note)


def _blocks(
    key: str, embedder: Embedder, examples: Table, folder: Path, processes: int
) -> Iterator[Embeddings]:
    total, nbytes = len(examples), examples.select(*embedder.columns).nbytes
    flops = embedder.description["flops_per_unit"] * embedder.usual_units(examples)
    fitting = min(_BLOCK_FLOPS / flops, _BLOCK_BYTES * total / nbytes)
    size = int(np.clip(fitting, _FEWEST_ROWS, _MOST_ROWS))
    blocks = {
        folder / key / f"{first}.safetensors": range(first, min(first + size, total))
        for first in range(0, total, size)
    }
    missing = {path: rows for path, rows in blocks.items() if not path.exists()}
    if kept := total - sum(map(len, missing.values())):
        say(f"Resuming from example {kept:,}")

    def pause_for(reason: str | None, first: int) -> None:
        if reason:
            done = "All" if first == total else f"{first:,} of {total:,}"
            raise Paused(f"{reason}. {done} examples are embedded. Run the same command to go on.")

    with (
        Interrupts() as interrupts,
        progress("Embedding", total, kept) as advance,
        Workers(key, processes, missing) if processes > 1 else nullcontext() as workers,
    ):

        def write(path: Path, rows: range) -> None:
            def show(share: float) -> None:
                advance(int(rows[0] + share * len(rows)), "")

            if workers is None:
                return embedder.write_block(path, examples, rows, show)
            try:
                show(0)
                workers.write_block(path, rows)
            except BrokenExecutor:
                pause_for(interrupts.reason(mind_walltime=False), rows[0])
                raise StageworkError(
                    "an embedding process was killed, perhaps for lack of memory. What is "
                    "embedded is kept: run the same command to go on."
                ) from None

        for path, rows in blocks.items():
            if path in missing or (columns := _read_block(path)) is None:
                # The wall time is ignored at first, so that even a short job makes some progress.
                pause_for(interrupts.reason(mind_walltime=rows[0] > kept), rows[0])
                started = time.monotonic()
                write(path, rows)
                interrupts.took("step", time.monotonic() - started)
                columns = safetensors.numpy.load(path.read_bytes())
            yield columns
        pause_for(interrupts.reason(mind_walltime=False), total)  # `dvc` may be gone


def _read_block(path: Path) -> Embeddings | None:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


@contextmanager
def _work_folder(files: Iterable[Path]) -> Iterator[Path]:
    """Yield a folder for this code and data, and delete it if the block succeeds."""
    identity = [torch.__version__, [(str(path), file_digest(path)) for path in files]]
    root = paths.make_scratch() / "embed"
    folder = root / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    root.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # queued experiments may want the same embeddings
        folder.mkdir(exist_ok=True)
        yield folder
        shutil.rmtree(folder)
