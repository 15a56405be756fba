"""Stream word vectors in GloVe's, word2vec's or fastText's format, keeping the wanted words."""

import codecs
import csv
import io
import re
import statistics
import unicodedata
import zipfile
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import is_clutter
from stagework.sources.streams import open_bytes

_PARSED_TOGETHER = 4000
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")


class Fault(Exception):
    def __init__(self, cause: str, number: int = 0) -> None:
        super().__init__(cause)
        self.number = number  # of the line, unless it is the one last read


class KeptVectors:
    """The kept words and their vectors. Lines wait to be parsed together, which is faster."""

    def __init__(self, width: int, is_binary: bool) -> None:
        self.words: dict[str, None] = {}
        self._width, self._is_binary = width, is_binary
        self._blocks = [np.empty((0, width), np.float32)]
        self._waiting: dict[int, bytes] = {}

    def add(self, word: str, number: int, content: bytes) -> None:
        self.words[word], self._waiting[number] = None, content
        if len(self._waiting) >= _PARSED_TOGETHER:
            self._parse()

    def _parse(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if not self._is_binary and len(waiting) == _PARSED_TOGETHER:
            import pandas

            with suppress(ValueError), np.errstate(over="ignore"):
                content = io.BytesIO(b"".join(waiting.values()))
                options = {"header": None, "na_filter": False, "quoting": csv.QUOTE_NONE}
                table = pandas.read_csv(content, sep=r"\s+", dtype=float, **options)
                block = table.to_numpy(np.float32)
                if block.shape == (len(waiting), self._width) and np.isfinite(block).all():
                    self._blocks.append(block)
                    return
        # Line by line, a fault can be placed.
        rows = [_values(content, number, self._is_binary) for number, content in waiting.items()]
        self._blocks.append(np.stack(rows))

    def vectors(self) -> np.ndarray:
        if self._waiting:
            self._parse()
        return np.concatenate(self._blocks)


def _values(content: bytes, number: int, is_binary: bool) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            values = (
                np.frombuffer(content, "<f4")
                if is_binary
                else np.array(content.split(), np.float32)
            )
    except ValueError as error:
        raise Fault(str(error), number) from None
    if not np.isfinite(values).all():
        raise Fault("a value is not finite", number)
    return values


def read_vectors(
    path: Path, wanted: Container[str], commonest: int = 0, member: str | None = None
) -> tuple[list[str], np.ndarray]:
    """Read the wanted words and the file's first `commonest`. A repeated word keeps its first.

    Only the kept lines are parsed, but every line's length is checked.
    """
    number, unit = 0, "line"
    try:
        with _open(path, member) as file:
            stated, width, is_binary, head = _layout(file)
            unit = "entry" if is_binary else "line"
            first = 1 if is_binary or stated is None else 2
            lines = _binary_entries(head, file, width) if is_binary else _text_lines(head, file)
            kept, count = KeptVectors(width, is_binary), 0
            for number, (line, spaces) in enumerate(lines, first):
                if line.isspace() and not is_binary:
                    continue
                token, start = (
                    _binary_token(line, width) if is_binary else _text_token(line, spaces, width)
                )
                word = token.decode() if token.isascii() else _word(token)
                if (count < commonest or word in wanted) and word not in kept.words:
                    kept.add(word, number, line[start:])
                count += 1
            if stated is not None and count < stated:
                raise Fault(f"the file is cut off here, after {count:,} of its {stated:,} vectors")
            return list(kept.words), kept.vectors()
    except Fault as fault:
        place = f", {unit} {fault.number or number}" if number else ""
        raise StageworkError(f"{path}{place}: {fault}. Fix the file, or get it again.") from None
    except Unreadable as error:
        raise StageworkError(f"{path}: {error}.") from None
    except DAMAGED_ARCHIVE as error:
        raise StageworkError(
            f"{path} is cut off or damaged after {unit} {number} ({error}). Get it again."
        ) from None


def _word(token: bytes) -> str:
    """Decode a token as UTF-8. Published files have a few broken ones, which match no word."""
    return unicodedata.normalize("NFC", token.decode(errors="replace"))


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with open_bytes(path) as file:
        start = file.peek(4)[:4]
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Fault("it is saved as UTF-16, and vectors must be UTF-8")
        if start != b"PK\x03\x04":
            yield file
            return
        archive = zipfile.ZipFile(file)
        names = [
            name for name in archive.namelist() if not name.endswith("/") and not is_clutter(name)
        ]
        chosen = (
            [name for name in names if member in (name, Path(name).name)]
            if member
            else [
                name
                for name in names
                if not re.search(r"readme|licen[cs]e|\.(md|json)$", name.lower())
            ]
        )
        if len(chosen) != 1:
            raise StageworkError(
                f"{path} holds {listing(names)}. Name one in tasks.text.normalise.member."
            )
        yield io.BufferedReader(archive.open(chosen[0]), 1 << 20)  # type: ignore[type-var]


def _layout(file: IO[bytes]) -> tuple[int | None, int, bool, bytes]:
    """Return the stated count, the width, whether it is binary, and the bytes read ahead."""
    first = file.readline(1 << 20).removeprefix(codecs.BOM_UTF8)
    if first.startswith(_FASTTEXT_MODEL):
        raise Fault("this is a fastText model; give its .vec file instead")
    if header := re.fullmatch(rb"\s*(\d+)\s+([1-9]\d{0,5})\s*", first):
        stated, width = int(header[1]), int(header[2])
        head = file.read(4 * width + 1024) + file.readline(1 << 20)
        lines = [line for line in head.split(b"\n") if line.strip()]
        is_text = any(_trailing_numbers(line) >= min(width, 2) for line in lines[:3])
        return stated, width, bool(lines) and not is_text, head
    lines = [first, *islice(file, 100)]
    widths = [_trailing_numbers(line) for line in lines if line.strip()]
    if not widths or not (width := statistics.mode(widths)):
        raise Fault("it holds no word vectors; each line should be a word and then its numbers")
    return None, width, False, b"".join(lines)


def _trailing_numbers(line: bytes) -> int:
    fields = line.split()[0 if line[:1].isspace() else 1 :]
    return next(
        (index for index, field in enumerate(reversed(fields)) if not _NUMBER.fullmatch(field)),
        len(fields),
    )


def _text_lines(head: bytes, file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each line and its number of spaces, which numpy counts five times faster."""
    lines = io.BytesIO(head).readlines()
    while lines:
        is_space = np.frombuffer(b"".join(lines), np.uint8) == ord(" ")
        starts = np.cumsum([0, *map(len, lines[:-1])])
        spaces = np.add.reduceat(is_space.view(np.uint8), starts, dtype=np.uint32)
        yield from zip(lines, spaces.tolist(), strict=True)
        lines = file.readlines(1 << 16)


def _text_token(whole: bytes, spaces: int, width: int) -> tuple[bytes, int]:
    """Return the line's token, and where its numbers start."""
    line = whole.rstrip()
    end = line.find(b" ")
    if spaces - whole.count(b" ", len(line)) == width and b"\t" not in line[:end]:
        return line[:end], end
    fields = line.rsplit(None, width)
    if len(fields) == width and line[:1].isspace():  # the token is white space
        end = len(line) - len(line.lstrip())
        return line[: end - 1], end
    numbers = _trailing_numbers(line)
    # A token may hold spaces and end in a whole number, but one more decimal is a ragged line.
    if numbers < width or (numbers > width and not fields[0].split()[-1].isdigit()):
        raise Fault(f"it has {numbers} numbers, where the other lines have {width}")
    return fields[0], len(fields[0])


def _binary_entries(head: bytes, file: IO[bytes], width: int) -> Iterator[tuple[bytes, int]]:
    content, start = head, 0
    while True:
        space = content.find(b" ", start)
        end = space + 1 + 4 * width
        if space >= 0 and end <= len(content):
            yield content[start:end], 1
            start = end
        elif more := file.read(1 << 20):
            content, start = content[start:] + more, 0
        else:
            return


def _binary_token(entry: bytes, width: int) -> tuple[bytes, int]:
    return entry[: -4 * width - 1].lstrip(b"\n"), len(entry) - 4 * width
