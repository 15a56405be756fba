import numpy as np
import pytest
from sklearn import metrics

from stagework.evaluation.intervals import Resampled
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


@pytest.mark.parametrize("by_person", [True, False])
@pytest.mark.parametrize("noise", [0.5, 5])
def test_a_resample_measures_what_a_table_of_its_rows_does(by_person, noise):
    rng = np.random.default_rng(0)
    identity, enrols = np.arange(25).repeat(8), np.tile(np.arange(8) < 3, 25)
    embeddings = (rng.normal(size=(25, 6))[identity] + rng.normal(0, noise, (200, 6))).round()
    table = Table({"embedding": embeddings, "identity": identity, "enrols": enrols})
    people = 8 * rng.integers(0, 25, (25, 1)) + np.arange(8)
    rows, measures = (
        people.ravel() if by_person else rng.integers(0, 200, 200),
        verification.verification_measures(),
    )
    expected = measure_all(measures, table.take(rows))
    assert measure_all(measures, Resampled(table, rows)) == pytest.approx(expected, abs=0.005)
    found = verification.trials(table.take(rows))
    is_genuine = found.true_person[:, None] == np.arange(found.scores.shape[1])
    genuine, impostor = found.scores[is_genuine], found.scores[~is_genuine]
    deviation = np.sqrt((genuine.var() + impostor.var()) / 2)
    assert expected["separation"] == pytest.approx((genuine.mean() - impostor.mean()) / deviation)
