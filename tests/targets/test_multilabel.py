import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics

from stagework.config.train import ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import measure_all
from stagework.store.columns import Table
from stagework.targets.multilabel.measures import MEASURES, choose_thresholds, example_f1, macro_f1
from stagework.targets.multilabel.target import MultilabelTarget

FACTS = {"label_kind": "multilabel", "labels": ["a", "b"], "label_counts": [49, 4], "examples": 98}


def simulated(rng, count, priors, shifts=0.0):
    truth = rng.random((count, len(priors))) < priors
    logits = 2 * rng.normal(size=truth.shape) + 4 * truth - 2 + special.logit(priors) + shifts
    return special.expit(logits), truth


def f1_at(thresholds, probabilities, truth):
    return macro_f1(Table({"label": truth, "predicted": probabilities >= thresholds}))


@pytest.mark.parametrize("seed", range(5))
def test_the_measures_are_scikit_learns(seed):
    probabilities, truth = simulated(np.random.default_rng(seed), 80, [0.5, 0.3, 0.1, 1e-9])
    probabilities = probabilities.round(1)  # for ties
    predicted = probabilities >= 0.4
    results = Table({"label": truth, "probabilities": probabilities, "predicted": predicted})
    assert measure_all(MEASURES, results) == pytest.approx(
        {
            "macro_f1": metrics.f1_score(truth, predicted, average="macro", zero_division=np.nan),
            "micro_f1": metrics.f1_score(truth, predicted, average="micro"),
            "mean_average_precision": metrics.average_precision_score(
                truth[:, :3], probabilities[:, :3]
            ),
            "exact_match": metrics.accuracy_score(truth, predicted),
        }
    )
    by_example = metrics.f1_score(truth, predicted, average="samples", zero_division=1)
    assert example_f1(results).mean() == pytest.approx(by_example)


def test_thresholds_follow_each_label_where_it_has_many_examples():
    rng, priors, shifts = np.random.default_rng(0), [0.3, 0.3, 0.3], np.array([-4, 0, 3])
    thresholds = choose_thresholds(*simulated(rng, 5000, priors, shifts))
    new = simulated(rng, 20_000, priors, shifts)
    assert special.logit(thresholds) - shifts == pytest.approx([-0.5] * 3, abs=0.4)
    assert f1_at(thresholds, *new) > f1_at(0.5, *new) + 0.15


def test_thresholds_of_rare_labels_do_better_on_new_data_than_the_plain_optimum():
    rng, priors = np.random.default_rng(0), np.full(30, 0.02)
    (probabilities, truth), new = (simulated(rng, count, priors) for count in (150, 20_000))
    plain = []
    for scores, own in zip(probabilities.T, truth.T, strict=True):
        tried = [metrics.f1_score(own, scores >= score) for score in scores[own]]
        plain.append(scores[own][np.argmax(tried)] if tried else 0.5)
    assert f1_at(choose_thresholds(probabilities, truth), *new) > f1_at(plain, *new) + 0.03


def test_a_threshold_lies_well_inside_a_gap_and_needs_no_true_example():
    truth = np.array([[1, 0], [1, 0], [0, 0], [0, 0]], bool)
    thresholds = choose_thresholds(np.array([[1, 0], [0.99, 0], [0.01, 0], [0, 0]]), truth)
    assert thresholds == pytest.approx([0.5, 0.5], abs=0.1)
    assert choose_thresholds(np.ones((4, 2)), truth & False).tolist() == [0.5, 0.5]


def test_the_head_and_the_baseline_start_at_the_priors():
    target = MultilabelTarget(FACTS, ClassifierTrainSettings())
    priors = pytest.approx([0.5, 4.5 / 99])
    assert target.head(3)(torch.zeros(3)).sigmoid().tolist() == priors
    assert target.prior("x")({"x": torch.zeros(1)})[0].sigmoid().tolist() == priors


@pytest.mark.parametrize(
    ("settings", "truth", "weights"),
    [
        ({}, [1, 0], [1, 1]),
        ({"class_weights": {"a": 3}}, [1, 0], [3, 1]),
        ({"class_weights": "balanced", "label_smoothing": 0.2}, [0.9, 0.2 / 22], [1, 21]),
    ],
)
def test_the_loss_by_hand(settings, truth, weights):
    target = MultilabelTarget(FACTS, ClassifierTrainSettings(**settings))
    chunks = Chunks(Table({"label": np.array([[1, 0]], np.uint8)}), torch.device("cpu"))
    batch, compute = target.truth(chunks, np.array([0])), target.objectives()["xent"].compute
    p, y = np.array([0.8, 0.3]), np.array(truth)
    expected = -(weights * y * np.log(p) + (1 - y) * np.log(1 - p)).sum()
    logits = torch.tensor(p).logit()[None]
    assert compute(logits, batch).item() == pytest.approx(expected)
    assert compute(torch.stack([logits] * 3, 2), batch).item() == pytest.approx(expected)
