import numpy as np
import pytest
from scipy import optimize, special
from sklearn.calibration import calibration_curve

from stagework.store.columns import Table
from stagework.targets.classes.calibration import (
    abstention_thresholds,
    calibrated_columns,
    fit_temperature,
    tempered,
)
from stagework.targets.classes.measures import auc, calibration_error


def answers(temperature, count=4000, classes=6):
    """A model whose logits are that many times too large, and labels drawn from the true ones."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (count, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return special.softmax(logits * temperature, 1).astype(np.float32), labels


@pytest.mark.parametrize("true", [0.3, 1, 4])
def test_the_temperature_is_the_likeliest_and_undoes_the_fault(true):
    probabilities, labels = answers(true)

    def loss(temperature):
        scaled = special.log_softmax(np.log(probabilities.astype(float)) / temperature, 1)
        return -scaled[np.arange(len(labels)), labels].mean()

    found = fit_temperature(probabilities, labels)
    assert found == pytest.approx(optimize.minimize_scalar(loss, bounds=(0.1, 9)).x, rel=0.01)
    assert found == pytest.approx(true, rel=0.06)
    calibrated = Table({"label": labels, "probabilities": tempered(probabilities, found)})
    assert calibration_error(calibrated) < 0.025


def test_a_validation_split_without_mistakes_does_not_ask_for_certainty():
    probabilities = np.tile(np.float32([0.6, 0.4]), (18, 1))
    found = fit_temperature(probabilities, np.zeros(18, int))
    assert tempered(probabilities, found)[0, 0] == pytest.approx(18 / 19, abs=0.005)


def test_certain_and_even_answers_stay_finite():
    for row in ([1, 0], [0.5, 0.5]):
        probabilities = np.tile(np.float32(row), (9, 1))
        found = tempered(probabilities, fit_temperature(probabilities, np.arange(9) % 2))
        assert found.sum(1) == pytest.approx(1)


def test_the_error_agrees_with_scikit_learns_curve():
    probabilities, labels = answers(3)
    sure, right = probabilities.max(1), probabilities.argmax(1) == labels
    accuracy, confidence = calibration_curve(right, sure, n_bins=15)
    counts = np.histogram(sure, 15, (0, 1))[0]
    expected = np.average(abs(accuracy - confidence), weights=counts[counts > 0])
    found = calibration_error(Table({"label": labels, "probabilities": probabilities}))
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_temperature_changes_no_answer_and_no_auc():
    probabilities, labels = answers(3)
    plain = Table({"label": labels, "probabilities": probabilities})
    cold = Table(plain.columns | calibrated_columns(plain, {"temperature": 0.1}, True))
    assert np.array_equal(cold["predicted"], probabilities.argmax(1))
    assert auc(cold) == auc(plain)


def test_a_threshold_gives_its_accuracy_on_new_examples():
    probabilities, labels = answers(1, 20_000)
    sure, right = probabilities.max(1), probabilities.argmax(1) == labels
    thresholds = abstention_thresholds(sure[::2], right[::2])
    for wanted in (0.7, 0.8, 0.9):
        kept = sure[1::2] >= thresholds[str(wanted)]
        assert right[1::2][kept].mean() == pytest.approx(wanted, abs=0.02)


def test_thresholds_by_hand():
    sure, right = np.float32([1, 0.75, 0.75, 0.5, 0.25]), np.array([1, 1, 0, 1, 0], bool)
    # With one more mistake, the first four give 3/5 and all five 3/6. A tie cannot be parted.
    assert abstention_thresholds(sure, right) == {"0.5": 0, "0.6": 0.375}
