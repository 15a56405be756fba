"""Open files as bytes or as lines of text, detecting their compression and their encoding."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.archives import UnpackLimit

_BLOCK_BYTES = 1 << 24  # the most of a file that chardet is given


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, "zstd")


_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
}


class _Decompressed(io.RawIOBase):
    """Limits the unpacked size, and tells gzip's and bz2's OSError for damage from the system's."""

    def __init__(self, file: Any, packed_bytes: int) -> None:
        self.file = file
        self._limit = UnpackLimit(packed_bytes)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.file.readinto(buffer)
        except OSError as error:
            raise error if error.errno else EOFError(str(error)) from None
        self._limit.take(count, members=0)
        return count

    def close(self) -> None:
        self.file.close()
        super().close()


def open_bytes(path: Path) -> io.BufferedReader[Any]:
    with path.open("rb") as file:
        start = file.read(8)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    return (
        io.BufferedReader(_Decompressed(opener(path), path.stat().st_size), 1 << 16)
        if opener
        else io.BufferedReader(io.FileIO(path), 1 << 20)
    )


def detect_encoding(content: bytes, among: Sequence[str] | None = None) -> str:
    import chardet

    detected = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=among)[
        "encoding"
    ]
    name = codecs.lookup(detected or "utf-8").name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def encoding_of(path: Path) -> str:
    status = path.stat()
    return _encoding_of(path.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(256)  # a table is read twice: for its labels, and then for its rows
def _encoding_of(path: Path, *version: int) -> str:
    """Detect from one block, so that memory stays bounded: the first that is not plain ASCII."""
    with open_bytes(path) as file:
        first = file.read(_BLOCK_BYTES)
        blocks = chain([first], iter(partial(file.read, _BLOCK_BYTES), b""))
        return detect_encoding(next((block for block in blocks if not block.isascii()), first))


def read_lines(path: Path, encoding: str | None = None, errors: str = "replace") -> Iterator[str]:
    """Yield the file's lines without their line ends, which may be of any kind."""
    encoding = encoding or encoding_of(path)
    with io.TextIOWrapper(open_bytes(path), encoding, errors) as text:
        try:
            for number, line in enumerate(text):
                yield line.rstrip("\n") if number else line.rstrip("\n").lstrip("\ufeff")
        except UnicodeError as error:
            raise Unreadable(
                f"it is cut off, or is not {encoding} text ({getattr(error, 'reason', error)}); "
                "check the task's ingest.encoding, or save it as UTF-8"
            ) from None
