"""Parsing the numbers of the word vectors that are kept."""

import csv
import io
from contextlib import suppress

import numpy as np

_PARSED_TOGETHER = 4000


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
