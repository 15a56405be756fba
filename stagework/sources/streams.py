"""Opening files by their content: compressed or not, and in whichever encoding."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.archives import UnpackLimit

MOST_DETECTED_BYTES = 1 << 31
# How much each candidate's confidence counts. chardet scores a few Western accents about as well
# as Cyrillic or Czech, while it scores real text in those far above Windows-1252.
_WEIGHTS = {
    **dict.fromkeys(["ascii", "utf-8", "utf-8-sig", "cp1252"], 1.0),
    **{f"utf-{bits}{order}": 1.0 for bits in (16, 32) for order in ("", "-le", "-be")},
    **dict.fromkeys(["cp1250", "cp1254", "cp1257", "mac-roman"], 0.6),
    **dict.fromkeys(["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8-r"], 0.25),
    **dict.fromkeys(["gb18030", "big5hkscs", "cp932", "cp949", "euc_jis_2004"], 0.25),
}
_LEAD = {"cp1252": 0.005}  # for a word or two, on which every confidence is near 0
_WEIGHTS_OF_NAMES = {**_WEIGHTS, "cp437": 1.0, "cp866": 0.25}  # Windows zips names in DOS's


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
    """gzip and bz2 report damage as a bare OSError, which would pass for the system's."""

    def __init__(self, file: Any, packed_bytes: int) -> None:
        self.file, self._allowance = file, UnpackLimit(packed_bytes)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.file.readinto(buffer)
        except OSError as error:
            raise error if error.errno else EOFError(str(error)) from None
        self._allowance.take(count, members=0)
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


def detect_encoding(content: bytes, of_names: bool = False) -> str:
    import chardet

    weights = _WEIGHTS_OF_NAMES if of_names else _WEIGHTS
    found = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content) + 1, include_encodings=weights
    )
    # It names no encoding for text with many control characters.
    scores = [(codecs.lookup(own["encoding"] or "utf-8").name, own["confidence"]) for own in found]
    name, _ = max(scores, key=lambda own: own[1] * weights.get(own[0], 0.25) + _LEAD.get(own[0], 0))
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def decode(content: bytes) -> str:
    return content.decode(detect_encoding(content), "replace")


def encoding_of(path: Path) -> str:
    status = path.stat()
    return _encoding_of(path.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(256)  # a table of numbers or of several labels is read twice
def _encoding_of(path: Path, *version: int) -> str:
    content = io.BytesIO()
    with open_bytes(path) as file:
        while piece := file.read(1 << 24):
            if content.tell() + content.write(piece) > MOST_DETECTED_BYTES:
                raise Unreadable(
                    f"it holds over {MOST_DETECTED_BYTES >> 30} GiB, too much to tell its encoding "
                    "from; set the task's ingest.encoding, such as to utf-8"
                )
    return detect_encoding(content.getvalue())


def read_lines(path: Path, encoding: str | None = None, errors: str = "replace") -> Iterator[str]:
    """The file's lines without their ends, which may be of any kind."""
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
