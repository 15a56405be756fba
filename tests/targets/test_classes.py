import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from stagework.evaluation.measures import main_measures, measure_all
from stagework.store.columns import Table
from stagework.targets.classes import measures as classes
from stagework.targets.classes.report import confusion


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
        confusion(results, 6).toarray(), metrics.confusion_matrix(true, predicted, labels=range(6))
    )
    expected = metrics.precision_recall_fscore_support(
        true, predicted, labels=range(6), zero_division=0
    )
    found = measure_all(classes.class_measures("abcdef"), results)
    expected = np.where(expected[3] > 0, expected[:3], np.nan)  # a class that was not tested
    assert np.allclose(np.reshape(list(found.values()), (3, 6)), expected, equal_nan=True)


def test_a_classs_intervals_are_wilsons():
    expected = stats.binomtest(7, 9).proportion_ci(method="wilson")
    assert classes.class_interval("recall", 7, 9, 12) == pytest.approx(expected)
    low, high = classes.class_interval("f1", 7, 9, 12)
    assert low < 14 / 21 < high
    assert classes.class_interval("precision", 0, 9, 0) is None


@pytest.mark.parametrize(("count", "listed"), [(2, 6), (4, 12), (5, 5), (10, 10), (11, 0), (77, 0)])
def test_the_main_measures_are_a_dozen_or_so(count, listed):
    assert len(main_measures(classes.class_measures(list(map(str, range(count)))))) == listed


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
