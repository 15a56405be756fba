import numpy as np
import pytest
from sklearn import metrics

from stagework.evaluation.measures import measure_all
from stagework.store.columns import Table
from stagework.targets.identities import measures as verification


@pytest.mark.parametrize("seed", range(5))
def test_verification_measures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    identity, enrols = np.arange(25).repeat(8), np.tile(np.arange(8) < 3, 25)
    embeddings = rng.normal(size=(25, 6))[identity] + rng.normal(size=(200, 6))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    found = measure_all(
        verification.verification_measures(),
        Table({"embedding": embeddings, "identity": identity, "enrols": enrols}),
    )

    scores = metrics.pairwise.cosine_similarity(
        embeddings[~enrols], embeddings[enrols].reshape(25, 3, 6).mean(1)
    )
    accepts, hits, _ = metrics.roc_curve(
        np.eye(25)[identity[~enrols]].ravel(), scores.ravel(), drop_intermediate=False
    )
    assert found["eer"] == pytest.approx(np.maximum(accepts, 1 - hits).min(), abs=0.005)
    for rate in (0.1, 0.01, 0.001):
        assert found[f"frr_at_far_{rate}"] == pytest.approx(1 - hits[accepts <= rate].max())
    for rank in (1, 10):
        assert found[f"rank_{rank}"] == metrics.top_k_accuracy_score(
            identity[~enrols], scores, k=rank
        )
