"""TF-IDF of words and word pairs, in a form that a saved model and an export can carry."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise

import numpy as np

from stagework.store.columns import Ragged

# Scripts without spaces are cut into single characters.
_WORD = re.compile(r"[\u3040-\u9fff\u0e00-\u0e7f]|[^\W\u3040-\u9fff\u0e00-\u0e7f]+|[!?]")
_LONGEST_TEXT = 20_000  # characters
_MOST_TERMS, _FEWEST_TEXTS = 50_000, 2


def _terms(text: str) -> list[str]:
    words = _WORD.findall(text[:_LONGEST_TEXT].casefold())
    return [*words, *map(" ".join, pairwise(words))]


def fit_terms(texts: Iterable[str]) -> dict[str, float]:
    """Return the commonest terms, each with its inverse document frequency."""
    counts, total = Counter[str](), 0
    for text in texts:
        counts.update(dict.fromkeys(_terms(text), 1))
        total += 1
    return {
        term: round(math.log((1 + total) / (1 + count)) + 1, 3)
        for term, count in counts.most_common(_MOST_TERMS)
        if count >= _FEWEST_TEXTS
    }


class TermWeights:
    def __init__(self, terms: Mapping[str, float]) -> None:
        self._numbers = {term: number for number, term in enumerate(terms, 1)}
        self._rarity = np.array([0, *terms.values()], np.float32)

    def __call__(self, texts: Iterable[str]) -> dict[str, Ragged]:
        """Return each text's terms and their weights. The term 0 is in all, and weighs nothing."""
        terms, weights = [], []
        for text in texts:
            known = [0, *(self._numbers.get(term, 0) for term in _terms(text))]
            numbers, counts = np.unique(np.array(known, np.int32), return_counts=True)
            values = (1 + np.log(counts, dtype=np.float32)) * self._rarity[numbers]
            terms.append(numbers)
            weights.append(values / max(float(np.linalg.norm(values)), 1e-9))
        lengths = list(map(len, terms))
        return {
            "terms": Ragged.from_lengths(np.concatenate(terms), lengths),
            "weights": Ragged.from_lengths(np.concatenate(weights), lengths),
        }
