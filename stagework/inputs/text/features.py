"""TF-IDF features of a text, for the linear baseline."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from stagework.inputs.features import Features, sample_rows
from stagework.store.columns import Table, each

_LONGEST_TEXT = 5000  # characters
_STARTS = (_LONGEST_TEXT, 1000, 500, 200, 100, 50)  # how much of a text its runs are taken from
_MOST_CHARACTERS = 4_000_000
_WORDS_FACTOR = 10  # words are taken from this many times more
_MOST_CHARACTERS_TIMES_CLASSES = 300_000_000  # one classifier is fitted for each class
_MOST_WEIGHTS = 30_000_000
_MOST_NGRAMS = 200_000


def make_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """Fit TF-IDF of words, word pairs and character n-grams on the first rows of `order`.

    Runs of characters are five times the work of words, so they are the first to be cut back.
    """
    names = ["text", "text_pair"] if examples.meta.get("pairs") else ["text"]
    lengths = np.stack([examples[name].lengths[train["example"][order]] for name in names])
    budget = min(_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_CLASSES // classes)
    sizes = lengths.clip(0, _LONGEST_TEXT).sum(0).cumsum()
    rows = sample_rows(order, int((sizes <= _WORDS_FACTOR * budget).sum()), classes)
    start = next((size for size in _STARTS if lengths.clip(0, size).sum() <= budget), 0)

    def texts(numbers: np.ndarray) -> Iterator[str]:
        """Yield all first texts, and then all second ones."""
        return (text[:_LONGEST_TEXT] for name in names for text in each(examples, numbers, name))

    most = min(_MOST_NGRAMS, _MOST_WEIGHTS // (classes * (2 if len(names) == 1 else 6)))
    parts = [_Ngrams(_LONGEST_TEXT, most, ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]")]
    about = "TF-IDF of words"
    if start:
        parts.append(_Ngrams(start, most, ngram_range=(2, 5), analyzer="char_wb"))
        is_whole = start >= min(lengths.max(), _LONGEST_TEXT)
        about += " and characters" if is_whole else f" and of each text's first {start} characters"

    def vectors(numbers: np.ndarray) -> Any:
        joined = sparse.hstack([part(texts(numbers)) for part in parts], "csr")
        if len(names) == 1:
            return joined
        first, second = joined[: len(numbers)], joined[len(numbers) :]
        shared = first.minimum(second)
        cosine = sparse.csr_matrix(first.multiply(second).sum(1))
        return sparse.hstack([(first - shared) / 2, second - shared, shared, cosine], "csr")

    fitted = vectors(train["example"][rows])
    return Features(about, rows, fitted, lambda block: vectors(block["example"]))


class _Ngrams:
    """TF-IDF of the commonest n-grams, fitted at the first call. Hashing bounds the memory."""

    def __init__(self, length: int, most: int, **options: Any) -> None:
        self._length, self._most = length, most
        self._hashing = HashingVectorizer(
            n_features=1 << 22, alternate_sign=False, norm=None, dtype=np.float32, **options
        )
        self._tfidf = TfidfTransformer(sublinear_tf=True)
        self._kept: np.ndarray | None = None

    def __call__(self, texts: Iterable[str]) -> Any:
        counts = self._hashing.transform(text[: self._length] for text in texts)
        if self._kept is not None:
            return self._tfidf.transform(counts[:, self._kept])
        seen, frequency = np.unique(counts.indices, return_counts=True)
        self._kept = np.sort(seen[np.argsort(-frequency, kind="stable")[: self._most]])
        return self._tfidf.fit_transform(counts[:, self._kept])
