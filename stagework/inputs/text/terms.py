"""TF-IDF of words, word pairs and character n-grams, for the linear model and the trees.

A term is known by its hash, so a saved model holds two arrays and none of the training words.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import scipy  # which loads `sparse` when it is first used

HASHES, RARITY = "term_hashes", "term_rarity"  # the fitted arrays
LONGEST_TEXT = 200_000  # characters

_UNSPACED = r"\u3040-\u9fff\u0e00-\u0e7f"  # scripts that are cut into single characters
WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_NGRAMS = range(2, 6)
_BITS = 22  # of a hash. Those of character n-grams have one more, which is set
_BASE, _MIXER = 0x9E3779B97F4A7C15, np.uint64(0xBF58476D1CE4E5B9)
_BLOCK_CHARACTERS = 200_000
_FEWEST_TEXTS = 2


def is_of_terms(array_name: str) -> bool:
    return array_name.rpartition(".")[2] in (HASHES, RARITY)


def _spaced_blocks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yield blocks of the texts in lower case, with one space on each side of every word."""
    block, size = [], 0
    for text in texts:
        block.append(" ".join(["", *WORD.findall(text[:LONGEST_TEXT].casefold()), ""]))
        if (size := size + len(block[-1])) >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _counts(spaced: list[str], with_characters: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each text's distinct terms, as its number, their hashes and their counts."""
    codes = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), np.uint32)
    text_at = np.repeat(np.arange(len(spaced)), list(map(len, spaced)))
    is_space = codes == ord(" ")
    spaces, word_at = np.flatnonzero(is_space), np.cumsum(is_space)
    # Each term is a stretch of the text, given by its first and last character.
    stretches = [(spaces[:-words], spaces[words:], 0) for words in (1, 2)]
    for size in _NGRAMS if with_characters else ():
        first = np.arange(len(codes) - size + 1)
        first = first[word_at[first] == word_at[first + size - 2]]
        stretches.append((first, first + size - 1, 1 << _BITS))

    # A polynomial hash modulo 2^64, which gives that of any stretch from two running sums.
    powers, inverses = (
        np.full(len(codes), base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 1 << 64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), (codes * powers).cumsum()])
    keys = []
    for first, last, kind in stretches:
        is_inside = text_at[first] == text_at[last]
        first, last = first[is_inside], last[is_inside]
        hashes = (sums[last + 1] - sums[first]) * inverses[first]
        hashes = (hashes ^ hashes >> np.uint64(31)) * _MIXER >> np.uint64(64 - _BITS)
        keys.append(text_at[first] << 32 | kind | hashes.astype(np.int64))
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return distinct >> 32, distinct & 0xFFFFFFFF, counts


def fit_terms(texts: Iterable[str], most: int, with_characters: bool) -> dict[str, np.ndarray]:
    """Return the `most` commonest terms, each with its inverse document frequency."""
    frequency, total = np.zeros(2 << _BITS, np.int32), 0
    for block in _spaced_blocks(texts):
        np.add.at(frequency, _counts(block, with_characters)[1], 1)
        total += len(block)
    hashes = np.flatnonzero(frequency >= _FEWEST_TEXTS)
    hashes = np.sort(hashes[np.argsort(-frequency[hashes], kind="stable")[:most]])
    rarity = np.log((1 + total) / (1 + frequency[hashes])) + 1
    return {HASHES: hashes.astype(np.int32), RARITY: rarity.astype(np.float32)}


class TermWeights:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        hashes, self._rarity = arrays[HASHES], arrays[RARITY]
        self._numbers = np.zeros(2 << _BITS, np.int32)  # from 1, and 0 for an unknown term
        self._numbers[hashes] = np.arange(len(hashes)) + 1
        self.has_characters = bool((hashes >> _BITS).any())

    def matrix(self, texts: Sequence[Iterable[str]]) -> "scipy.sparse.csr_matrix":
        """Return the features of one column of texts, or of the two columns of pairs."""
        first, *others = (
            scipy.sparse.vstack(list(map(self._of_block, _spaced_blocks(column))), "csr")
            for column in texts
        )
        if not others:
            return first
        shared = first.minimum(second := others[0])
        cosine = scipy.sparse.csr_matrix(first.multiply(second).sum(1))
        return scipy.sparse.hstack([(first - shared) / 2, second - shared, shared, cosine], "csr")

    def _of_block(self, spaced: list[str]) -> "scipy.sparse.csr_matrix":
        """Weigh the terms, such that a text's words have unit length, and its n-grams too."""
        rows, hashes, counts = _counts(spaced, self.has_characters)
        known = np.flatnonzero(numbers := self._numbers[hashes])
        rows, columns = rows[known], numbers[known] - 1
        weights = (1 + np.log(counts[known])) * self._rarity[columns]
        part = 2 * rows + (hashes[known] >> _BITS)
        weights /= np.sqrt(np.bincount(part, weights**2))[part]
        starts = np.searchsorted(rows, np.arange(len(spaced) + 1))
        shape = len(spaced), max(len(self._rarity), 1)
        return scipy.sparse.csr_matrix((weights.astype(np.float32), columns, starts), shape)


def padded_terms(matrix: "scipy.sparse.csr_matrix") -> dict[str, np.ndarray]:
    """Return each row's columns and values, padded with zeros."""
    counts = np.diff(matrix.indptr)
    # An exported graph's free axis must be longer than 1.
    is_real = np.arange(max(counts.max(), 2)) < counts[:, None]
    terms, weights = np.zeros(is_real.shape, np.int64), np.zeros(is_real.shape, np.float32)
    terms[is_real], weights[is_real] = matrix.indices, matrix.data
    return {"terms": terms, "weights": weights}
