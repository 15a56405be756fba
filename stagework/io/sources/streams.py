"""Opening files by their content: compressed or not, and in whichever encoding."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
from pathlib import Path
from typing import Any, TextIO

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as_windows_1252", _as_windows_1252)


def decode(content: bytes) -> str:
    """UTF-8, with any byte that is not valid there read as Windows-1252."""
    return content.decode("utf-8", "as_windows_1252")


class _Decompressed(io.RawIOBase):
    """gzip and bz2 report damage as a bare OSError, which would pass for the system's."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.file.readinto(buffer)
        except OSError as error:
            raise error if error.errno else EOFError(str(error)) from None

    def close(self) -> None:
        self.file.close()
        super().close()


def open_bytes(path: Path) -> io.BufferedReader[Any]:
    with path.open("rb") as file:
        start = file.read(8)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    return (
        io.BufferedReader(_Decompressed(opener(path)), 1 << 16)
        if opener
        else io.BufferedReader(io.FileIO(path), 1 << 20)
    )


def wide_encoding(start: bytes) -> str | None:
    """Name UTF-16 or UTF-32 if the file's first bytes look like either."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 16, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def open_text(path: Path) -> TextIO:
    """Open a file as text, with every kind of line end read as a newline."""
    with open_bytes(path) as file:
        wide = wide_encoding(file.read(1024))
    return io.TextIOWrapper(
        open_bytes(path), wide or "utf-8-sig", "replace" if wide else "as_windows_1252"
    )
