"""The linear model and the trees, against the libraries that fit them."""

import numpy as np
import pandas as pd
import pytest
import torch

import stagework
from stagework.config.settings import load_settings
from stagework.core import paths
from stagework.serving.weights import read_weights
from stagework.store.hdf5 import read_table
from stagework.supervised.candidates.baseline import Baseline
from stagework.supervised.candidates.problem import Problem
from stagework.supervised.table.forest import Trees
from stagework.supervised.table.trees import TreeFitter
from stagework.training.shares import choose_shares
from tests.projects import PREPARATION, STAGES
from tests.supervised.test_table import claims, use_table


@pytest.mark.parametrize(
    "problem",
    [Problem("class", 2), Problem("class", 3), Problem("multilabel", 2), Problem("number", 1)],
)
def test_trees_in_torch_answer_as_lightgbm_does(problem):
    rng = np.random.default_rng(0)
    ranks = rng.random((400, 4), np.float32).round(2)  # so that some values lie on a threshold
    noisy = ranks[:, :3] + rng.normal(0, 0.2, (400, 3))
    labels = {
        "class": noisy[:, : problem.outputs].argmax(1),
        "multilabel": noisy[:, :2] > 0.5,
        "number": noisy.sum(1),
    }[problem.kind]
    features = np.c_[np.zeros(400, np.float32), ranks]
    fitter = TreeFitter(features, problem.targets(labels), problem, 300, rng.random(400), False)
    held_out = np.arange(400) >= 300
    fit = fitter._fit({"num_leaves": 12, "min_data_in_leaf": 5}, ~held_out, held_out)
    arrays = {name: torch.from_numpy(array) for name, array in fitter._arrays([fit]).items()}
    batch = {"all.number": torch.from_numpy(ranks[held_out, :, None].repeat(3, 2))}
    assert fit.logits.std() > 0.1
    np.testing.assert_allclose(
        Trees(arrays, problem.outputs)(batch), problem.as_outputs(fit.logits), atol=1e-5
    )


def test_nothing_is_fitted_to_the_test_rows(project):
    def fitted(test):
        project.write("data/raw/given/train.csv", claims(400).to_csv(index=False))
        project.write("data/raw/given/test.csv", test.to_csv(index=False))
        use_table(project, test, data="data/raw/given").run(*PREPARATION, "baseline")
        paths.LINEAR_RESULTS.unlink()
        return project.outputs([paths.BASELINE, paths.NORMALISER])

    test = claims(100, seed=1).assign(**{"Age (years)": lambda table: table["Age (years)"] + 0.001})
    other = test.assign(town="Rome", note="quite new words", paid=test["paid"].to_numpy()[::-1])
    assert fitted(test) == fitted(other.assign(**{"Age (years)": test["Age (years)"] * 9}))


def test_a_category_of_noise_with_many_values_does_not_mislead_the_trees(project):
    rng = np.random.default_rng(0)
    size = rng.normal(size=3000)
    table = pd.DataFrame({"size": size, "shop": rng.integers(1000, size=3000)})
    table["paid"] = size + rng.normal(0, 1, 3000)
    use_table(project, table, {"shop": "category"}, model="trees").run(*STAGES)
    assert project.metrics()["rmse"] < 1.1


@pytest.mark.slow
def test_trees_find_a_ratio_of_two_numbers(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(3, 1, (800, 3)), columns=["debt", "income", "other"])
    noise = rng.normal(0, 0.05, 800)
    table["paid"] = np.sin(2 * np.log(table["debt"] / table["income"])) + noise
    use_table(project, table, model="trees").run(*STAGES)
    assert "pairs" in read_weights(paths.fitted_candidate("trees"))
    assert project.metrics()["r2"] > 0.9
    assert (
        np.corrcoef(stagework.load(paths.BEST_MODEL).predict(table)["value"], table["paid"])[0, 1]
        > 0.95
    )


def shares_of(*errors):
    return choose_shares(lambda shares: np.square(shares @ np.array(errors)), len(errors))


def test_shares_follow_the_inverse_variances_of_independent_errors():
    first, second, useless = np.random.default_rng(0).normal(size=(3, 5000))
    np.testing.assert_allclose(shares_of(first, 2 * second, 30 * useless), [0.8, 0.2, 0], atol=0.03)


def test_the_best_candidate_ships_alone_where_a_blend_gains_nothing():
    errors = np.random.default_rng(0).normal(size=500)
    assert shares_of(1.2 * errors, errors, 1.001 * errors).tolist() == [0, 1, 0]


def test_the_linear_model_finds_two_numbers_among_many(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 120)).round(3)).add_prefix("gene ")
    table["paid"] = table["gene 0"] - table["gene 1"] + rng.normal(0, 0.3, 300)
    use_table(project, table).run(*PREPARATION)
    Baseline(load_settings().sections).run()  # without the trees, which are slow on so many
    test = read_table(paths.LINEAR_RESULTS)
    assert np.corrcoef(test["logits"][:, 0], test["label"])[0, 1] > 0.96
