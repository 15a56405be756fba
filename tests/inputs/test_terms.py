"""TF-IDF by hashes, against scikit-learn's by vocabulary."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from stagework.inputs.text import terms
from stagework.inputs.text.terms import TermWeights, fit_terms, padded_terms


@pytest.mark.parametrize("block", [50, 10_000])
def test_the_weights_are_those_of_scikit_learn(block, monkeypatch):
    monkeypatch.setattr(terms, "_BLOCK_CHARACTERS", block)
    rng = np.random.default_rng(0)
    words = ["Card", "cards", "lost", "naïve", "arrived", "привет", "stolen", "the"]
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(0, 9, 40)]
    shared = {"min_df": 2, "sublinear_tf": True}
    oracles = (
        TfidfVectorizer(ngram_range=(1, 2), **shared),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared),
    )
    expected = sparse.hstack([oracle.fit_transform(texts) for oracle in oracles], "csr")
    found = TermWeights(fit_terms(texts, 10_000, with_characters=True)).matrix([texts])
    assert found.shape == expected.shape
    assert np.allclose((found @ found.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


def test_a_text_has_the_same_terms_in_any_company():
    texts = ["雨が降る", "", "x", "雨が降る rain!", "rain!"]
    weights = TermWeights(fit_terms(texts, 100, with_characters=True))
    alone = sparse.vstack([weights.matrix([[text]]) for text in texts])
    assert not (alone != weights.matrix([texts])).nnz
    assert (padded_terms(alone.tocsr())["weights"].any(1) == [1, 0, 0, 1, 1]).all()
