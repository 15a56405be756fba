"""Each input's features for a linear model. Their size is bounded, whatever the data's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.preprocessing import StandardScaler

from stagework.inputs.image.files import to_image
from stagework.store.columns import Table, each

_LONGEST_TEXT = 5000  # characters
_STARTS = (_LONGEST_TEXT, 1000, 500, 200, 100, 50)  # how much of a text its runs are taken from
_MOST_CHARACTERS = 4_000_000
_WORDS_FACTOR = 10  # words are taken from this many times more
_MOST_CHARACTERS_TIMES_CLASSES = 300_000_000  # one classifier is fitted for each class
_MOST_WEIGHTS = 30_000_000
_MOST_NGRAMS = 200_000
_MOST_VALUES = 20_000_000
_MOST_ROWS_TIMES_CLASSES = 4_000_000
_LONGEST_SIDE = 32
_GRID_SIDE = 12


@dataclass(frozen=True)
class Features:
    about: str
    rows: np.ndarray  # of the training split: all of them, or a sample
    train: Any  # those rows' features, dense or sparse
    of: Callable[[Table], Any]  # for a block of any split's chunks


def text_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """TF-IDF of words, word pairs and runs of characters. The first rows of `order` are used.

    Runs of characters are five times the work of words, so they are the first to be cut back.
    """
    names = ["text", "text_pair"] if examples.meta["pairs"] else ["text"]
    lengths = np.stack([examples[name].lengths[train["example"][order]] for name in names])
    budget = min(_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_CLASSES // classes)
    sizes = lengths.clip(0, _LONGEST_TEXT).sum(0).cumsum()
    rows = _sample(order, int((sizes <= _WORDS_FACTOR * budget).sum()), classes)
    start = next((size for size in _STARTS if lengths.clip(0, size).sum() <= budget), 0)

    def texts(numbers: np.ndarray) -> Iterator[str]:
        """All first texts, and then all second ones."""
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


def image_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """The encoder's frozen embeddings if there are any, else the pixels of a small copy."""
    if "embedding" in train:
        about, table = "the encoder's frozen embeddings", train.select("embedding")
        return _dense(about, table, order, classes, lambda block: block["embedding"])
    table = train.select("pixels")
    return _dense("the pixels", table, order, classes, lambda block: _small_pixels(block["pixels"]))


def volume_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    """The mean intensities of a coarse grid over the scan."""
    about = f"the mean voxels of a grid of {_GRID_SIDE} x {_GRID_SIDE} x {_GRID_SIDE} cells"
    return _dense(about, train.select("voxels", "shape"), order, classes, _coarse_voxels)


def _dense(
    about: str, train: Table, order: np.ndarray, classes: int, values: Callable[[Table], np.ndarray]
) -> Features:
    width = values(train.take(order[:1])).shape[1]
    rows = _sample(order, min(_MOST_VALUES // width, _MOST_ROWS_TIMES_CLASSES // classes), classes)
    raw = np.concatenate([values(block) for _, block in train.blocks(rows)])
    # Pixels share one scale: dividing each by its own deviation would blow up the dull ones.
    scaler = StandardScaler(with_std="embedding" in train).fit(raw)
    scale = 1.0 if "embedding" in train else 1 / (float(raw.std()) or 1.0)
    return Features(
        about,
        rows,
        scaler.transform(raw) * scale,
        lambda block: scaler.transform(values(block)) * scale,
    )


def _sample(order: np.ndarray, most: int, classes: int) -> np.ndarray:
    return np.sort(order[: max(most, classes)])


def _small_pixels(images: np.ndarray) -> np.ndarray:
    if (factor := -(-max(images.shape[1:3]) // _LONGEST_SIDE)) > 1:
        images = np.stack([np.asarray(to_image(image).reduce(factor)) for image in images])
    return images.reshape(len(images), -1).astype(np.float32)


def _coarse_voxels(block: Table) -> np.ndarray:
    rows = []
    for voxels, shape in zip(block["voxels"], block["shape"], strict=True):
        cells = voxels.reshape(-1, *shape)
        for axis, side in enumerate(shape, 1):
            starts = np.arange(_GRID_SIDE) * side // _GRID_SIDE
            sizes = np.diff(starts, append=side).clip(1).reshape(-1, *[1] * (3 - axis))
            cells = np.add.reduceat(cells, starts, axis, np.float32) / sizes
        rows.append(cells.ravel())
    return np.array(rows, np.float32)


FEATURES = {"text": text_features, "image": image_features, "volume": volume_features}
