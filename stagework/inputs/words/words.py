"""Find a text's words with their places, and cut a long text into overlapping windows."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import regex

from stagework.core.hashing import stable_hash
from stagework.inputs.text.vocabulary import UNSPACED

# The smallest parts that a span can start and end at. A mark stays with its letter, and an emoji
# stays whole.
_WORD = regex.compile(
    rf"(?:[\p{{L}}--{UNSPACED}][\p{{M}}\u200c\u200d]*)+|(?:\p{{N}}\p{{M}}*)+"
    r"|(?<=[\p{L}\p{M}])['’](?:[stmd]|re|ve|ll)\b|(?=[^\s\p{Cc}\p{Cf}])\X",
    regex.VERSION1,
)
_OVERLAP = 6  # a window's margin on each side is this part of it


def word_places(text: str) -> np.ndarray:
    """Return each word's start and end, in characters. A text with none has an empty one."""
    return np.array([match.span() for match in _WORD.finditer(text)] or [(0, 0)], np.int32)


def words_at(text: str, places: np.ndarray) -> list[str]:
    return [
        unicodedata.normalize("NFC", text[start:end]).encode(errors="replace").decode()
        for start, end in places.tolist()
    ]


@lru_cache(1 << 17)
def word_hashes(word: str) -> tuple[int, ...]:
    """Hash the word, its lower case, its start, its end, and its shape, such as `Xxx` or `dd`."""
    marks = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    shape, lower = re.sub(r"(.)\1{2,}", r"\1\1", "".join(marks)), word.lower()
    return tuple(stable_hash(part) % 2**31 for part in (word, lower, lower[:3], lower[-3:], shape))


class Window(NamedTuple):
    words: slice
    core: slice  # the words at which its spans may start


def most_tokens_of_a_word(room: int) -> int:
    return min(max(room // _OVERLAP, 1), 8)


def windows(sizes: np.ndarray, room: int) -> Iterator[Window]:
    """Cover words of these many tokens with windows of at most `room` tokens."""
    before, margin, core = np.append(0, sizes.cumsum()), room // _OVERLAP, 0
    while core < len(sizes):
        start = int(np.searchsorted(before, before[core] - margin))
        end = int(np.searchsorted(before, before[start] + room, "right")) - 1
        last = int(np.searchsorted(before, before[end] - margin, "right")) - 1
        last = end if end == len(sizes) else max(last, core + 1)
        yield Window(slice(start, end), slice(core, last))
        core = last
