import numpy as np
import pytest
from sklearn import metrics

from stagework.store.columns import Table
from stagework.targets.classes import measures as classes


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(10))
def test_measures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    true, probabilities = rng.integers(0, 5, 12), rng.random((12, 6))
    results, predicted = (
        Table({"label": true, "probabilities": probabilities}),
        probabilities.argmax(1),
    )
    assert classes.accuracy(results) == metrics.accuracy_score(true, predicted)
    assert classes.macro_f1(results) == pytest.approx(
        metrics.f1_score(true, predicted, average="macro")
    )
    assert np.array_equal(
        classes.confusion(results), metrics.confusion_matrix(true, predicted, labels=range(6))
    )
    expected = metrics.precision_recall_fscore_support(
        true, predicted, labels=range(6), zero_division=0
    )
    assert np.allclose(list(classes.per_class(results).values()), expected[:3])


@pytest.mark.parametrize("count", [2, 4])
def test_auc_agrees_with_scikit_learn_also_with_ties(count):
    rng = np.random.default_rng(count)
    true, weights = rng.integers(0, count, 60), rng.integers(1, 4, (60, count))
    probabilities = weights / weights.sum(1, keepdims=True)
    expected = metrics.roc_auc_score(
        true, probabilities[:, 1] if count == 2 else probabilities, multi_class="ovr"
    )
    assert classes.auc(Table({"label": true, "probabilities": probabilities})) == pytest.approx(
        expected
    )
