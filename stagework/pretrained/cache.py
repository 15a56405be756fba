"""Keep embeddings by their input's content, so that only new examples are embedded."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from stagework.core import paths
from stagework.core.files import write_atomically
from stagework.core.hashing import buffer_hash, stable_hash

Embeddings = dict[str, np.ndarray]  # `embedding`, and `units`: its tokens, or 1 for an image

_KEPT_FOR_EACH_INPUT = 3  # folders, so that going back to an earlier encoder costs nothing
_READ_BYTES = 1 << 24


def write_block(folder: Path, hashes: np.ndarray, columns: Embeddings) -> Path:
    """Write a block under its own checksum. `hashes` are those of its rows' inputs."""
    content = safetensors.numpy.save({"hash": hashes, **columns})
    write_atomically(path := folder / f"{buffer_hash(content):016x}.safetensors", content)
    return path


class Gathered:
    """The embeddings of a data set, collected from blocks in a temporary file."""

    def __init__(self, hashes: np.ndarray, file: IO[bytes]) -> None:
        self._hashes, self._firsts, self._places = np.unique(hashes, True, True)
        self._is_known = np.zeros(len(self._hashes), bool)
        self._file = file
        self._layout = np.dtype([])

    def missing(self) -> np.ndarray:
        """Return one row for each input that no block had."""
        return np.sort(self._firsts[~self._is_known])

    def count(self) -> int:
        """Count the examples that have their embedding."""
        return int(self._is_known[self._places].sum())

    def add(self, path: Path) -> None:
        """Take a block's rows. One that is damaged, or has none that are needed, is deleted."""
        content = path.read_bytes()
        if path.stem == f"{buffer_hash(content):016x}":
            block = safetensors.numpy.load(content)
            places = np.searchsorted(self._hashes, hashes := block.pop("hash"))
            places = places.clip(max=len(self._hashes) - 1)
            if (is_new := (self._hashes[places] == hashes) & ~self._is_known[places]).any():
                self._layout = np.dtype(
                    [(n, block[n].dtype, block[n].shape[1:]) for n in sorted(block)]
                )
                for name in block:
                    self._rows()[name][places[is_new]] = block[name][is_new]
                self._is_known[places[is_new]] = True
                return
        path.unlink()

    def _rows(self) -> np.ndarray:
        """Map the file afresh, so that its pages do not pile up in memory."""
        return np.memmap(self._file, self._layout, "r+", shape=len(self._hashes))

    def in_order(self) -> Iterator[Embeddings]:
        size = _READ_BYTES // self._layout.itemsize + 1
        for first in range(0, len(self._places), size):
            rows = self._rows()[self._places[first : first + size]]
            yield {name: np.array(rows[name]) for name in self._layout.names or ()}


@contextmanager
def cached(identity: Any, hashes: np.ndarray) -> Iterator[tuple[Path, Gathered]]:
    """Yield the folder of blocks for this encoder, code and device, and what it already holds."""
    folder = paths.make_scratch() / "embed" / f"{stable_hash(json.dumps(identity)):016x}"
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # queued experiments may want the same embeddings
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        with tempfile.TemporaryFile(dir=folder) as file:
            gathered = Gathered(hashes, file)
            for path in sorted(folder.iterdir()):
                gathered.add(path)
            yield folder, gathered


def delete_abandoned(inputs: int) -> None:
    """Delete all but the most recently used folders, unless a run is using them."""
    folders = [path for path in paths.scratch().glob("embed/*") if path.is_dir()]
    folders.sort(key=lambda folder: -folder.stat().st_mtime_ns)
    for folder in folders[_KEPT_FOR_EACH_INPUT * inputs :]:
        with folder.with_suffix(".lock").open("a") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
