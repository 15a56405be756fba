import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from stagework.config.train import ClassifierTrainSettings
from stagework.core.log import figure
from stagework.devices.chunks import Chunks
from stagework.evaluation.intervals import choose_units, intervals
from stagework.evaluation.measures import as_metrics, measure_all
from stagework.store.columns import Table
from stagework.targets.numbers.measures import MEASURES, bounds, coverage, half_width
from stagework.targets.numbers.target import NumberTarget


def results_of(truth, values, width):
    return Table({"label": truth, "value": values, **bounds(values, width)})


@pytest.mark.parametrize("seed", range(5))
def test_the_measures_are_scikit_learns_and_scipys(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 6, 60).astype(float)
    values = (truth + rng.normal(size=60)).round(1)
    assert measure_all(MEASURES, results_of(truth, values, 1.05)) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, values),
            "mae": metrics.mean_absolute_error(truth, values),
            "r2": metrics.r2_score(truth, values),
            "pearson": stats.pearsonr(truth, values)[0],
            "spearman": stats.spearmanr(truth, values)[0],
            "coverage": np.mean(abs(truth - values) < 1.05),
        }
    )


def test_undefined_measures_are_left_out():
    found = measure_all(MEASURES, results_of(np.array([1.0, 3.0]), np.full(2, 2.0), None))
    assert as_metrics(found) == {"rmse": 1, "mae": 1, "r2": 0}


@pytest.mark.parametrize(("count", "rank"), [(8, None), (9, 9), (19, 18), (20, 19), (99, 90)])
def test_the_half_width_is_the_conformal_rank(count, rank):
    assert half_width(-np.random.default_rng(0).permutation(count) - 1.0) == rank


def test_the_interval_covers_nine_in_ten_whatever_the_errors():
    rng = np.random.default_rng(0)
    covered = [
        coverage(results_of(rng.pareto(1, 50), np.zeros(50), half_width(rng.pareto(1, 29))))
        for _ in range(1000)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.007)


def test_losses_are_standardised_and_results_are_in_units():
    target = NumberTarget(
        {"label_kind": "number", "label_mean": 1e12, "label_deviation": 10},
        ClassifierTrainSettings(),
    )
    chunks = Chunks(Table({"label": 1e12 + np.array([5.0, 30.0])}), torch.device("cpu"))
    batch, outputs = target.truth(chunks, np.arange(2)), torch.zeros(2, 1)
    losses = {
        name: own.compute(outputs, batch).tolist() for name, own in target.objectives().items()
    }
    assert losses == {"mse": [0.25, 9], "mae": [0.5, 3], "huber": [0.125, 2.5]}
    results = target.score({"logits": outputs + 1}, batch)
    assert (results["label"] - results["value"]).tolist() == [-5, 20]


def test_small_units_do_not_round_to_zero():
    assert as_metrics({"a": 1.23456e-8, "b": 0.1234567}) == {"a": 1.235e-8, "b": 0.123457}
    assert [figure(value) for value in (1.23456e-8, 0.5, 1e-17)] == ["1.23e-08", "0.5000", "0.0000"]


def test_an_errors_interval_does_not_go_below_zero():
    results, rows = results_of(np.zeros(12), np.append(np.zeros(11), 100.0), 1), np.arange(12)
    low, high = intervals(results, MEASURES, choose_units(rows, rows))["rmse"]
    assert low == 0 < MEASURES["rmse"].compute(results) < high
