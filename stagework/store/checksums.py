"""Append and verify a checksum after a table's last byte, where HDF5 readers do not look.

Older tables have none.
"""

import os
import zlib
from collections.abc import Iterator
from functools import lru_cache, reduce
from pathlib import Path

_MARK = b"stagework-crc32:"
_TRAILER_BYTES = len(_MARK) + 4
_PIECE_BYTES = 1 << 20


def _pieces(path: Path, nbytes: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for start in range(0, nbytes, _PIECE_BYTES):
            yield file.read(min(_PIECE_BYTES, nbytes - start))


def _trailer(path: Path, nbytes: int) -> bytes:
    checksum = reduce(lambda so_far, piece: zlib.crc32(piece, so_far), _pieces(path, nbytes), 0)
    return _MARK + checksum.to_bytes(4)


def _parts(path: Path) -> tuple[int, bytes]:
    """Return the length of the table itself, and the trailer if there is one."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(max(size - _TRAILER_BYTES, 0))
        return (start, end) if (end := file.read()).startswith(_MARK) else (size, b"")


def append_checksum(path: Path) -> None:
    trailer = _trailer(path, path.stat().st_size)
    with path.open("ab") as file:
        file.write(trailer)


def is_intact(path: Path) -> bool:
    status = path.stat()
    return _is_intact(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(64)  # a stage may open a table several times
def _is_intact(path: Path, *version: int) -> bool:
    nbytes, trailer = _parts(path)
    return not trailer or trailer == _trailer(path, nbytes)


def table_bytes(path: Path) -> Iterator[bytes]:
    """Read the table without its checksum, in pieces."""
    return _pieces(path, _parts(path)[0])
