"""Reading arrays that are mapped from files, without the files piling up in memory."""

import mmap
from typing import IO

import numpy as np

_REGION = 1 << 21  # touching one byte may bring in this many


class MappedFile(mmap.mmap):
    """Read-only, so that its pages can be dropped. Another mapping may hold unsaved changes."""


def map_file(file: IO[bytes]) -> MappedFile:
    return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)


def _file_of(array: np.ndarray) -> MappedFile | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, MappedFile) else None


def release(array: np.ndarray) -> None:
    """Take the array's file, if it has one, out of this process's memory. It stays readable."""
    if (file := _file_of(array)) is not None:
        file.madvise(mmap.MADV_DONTNEED)


def gather(values: np.ndarray, index: np.ndarray, nbytes: int) -> np.ndarray:
    """`values[index]`, with about `nbytes` of the file in memory at a time."""
    if index.size and not 0 <= index.min() <= index.max() < len(values):
        raise IndexError(f"rows {index.min()} to {index.max()} are not all among {len(values)}")
    file = _file_of(values)
    if file is None or values.nbytes <= min(nbytes, _REGION) or not index.size:
        return values.take(index, axis=0)
    rows, places = np.unique(index, return_inverse=True)
    starts = (
        values.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data + rows * values.strides[0]
    )
    _request(file, starts, starts + values.strides[0])

    regions = np.cumsum(np.diff(starts // _REGION, prepend=-1) > 0) - 1
    pieces = []
    for piece in np.split(rows, np.flatnonzero(np.diff(regions // max(nbytes // _REGION, 1))) + 1):
        pieces.append(values.take(piece, axis=0))
        release(values)
    return np.concatenate(pieces)[places.reshape(index.shape)]


def _request(file: mmap.mmap, starts: np.ndarray, ends: np.ndarray) -> None:
    """Ask for all these bytes at once. Left to itself, the system would read far around each."""
    starts = starts - starts % mmap.PAGESIZE
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    for start, end in zip(
        starts[np.append(0, gaps + 1)].tolist(), ends[np.append(gaps, -1)].tolist(), strict=True
    ):
        file.madvise(mmap.MADV_WILLNEED, start, end - start)
