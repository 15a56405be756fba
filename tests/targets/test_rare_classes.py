import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import stagework
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.evaluation.intervals import choose_units, intervals
from stagework.store.columns import Table
from stagework.targets.classes.calibration import calibrated_columns, fit_calibration
from stagework.targets.classes.labels import ClassLabels
from stagework.targets.classes.measures import overall_measures
from tests.projects import STAGES


@pytest.mark.parametrize(
    ("counts", "is_uneven"),
    [
        ([96, 4], True),
        ([48, 48, 4], True),
        ([99, 1], True),
        ([70, 30], False),
        ([50, 50, 1], False),
    ],
)
def test_macro_f1_leads_where_a_class_is_rare(counts, is_uneven):
    labels = ClassLabels(labels=list("abc")[: len(counts)], label_counts=counts)
    assert labels.headline == ("macro_f1" if is_uneven else None)


@pytest.mark.parametrize("shares", [[0.96, 0.04], [0.04, 0.96], [0.9, 0.07, 0.03]])
def test_thresholds_raise_macro_f1_on_new_rows_and_leave_the_probabilities(shares):
    rng = np.random.default_rng(0)

    def calibrated(count):
        labels = rng.choice(len(shares), count, p=shares)
        signal = rng.normal(size=(count, len(shares))) + np.eye(len(shares))[labels]
        odds = np.exp(signal) * shares
        return (odds / odds.sum(1, keepdims=True)).astype(np.float32), labels

    valid, (probabilities, labels) = calibrated(1500), calibrated(30_000)
    plain, fitted = (
        calibrated_columns(Table({"probabilities": probabilities}), calibration, False)
        for calibration in (fit_calibration(*valid), fit_calibration(*valid, headline="macro_f1"))
    )
    before, after = (
        metrics.f1_score(labels, c["predicted"], average="macro") for c in (plain, fitted)
    )
    assert after > before + 0.03
    assert np.array_equal(plain["probabilities"], fitted["probabilities"])


@pytest.mark.parametrize(("counts", "positive"), [([4, 96], 0), ([96, 4], 1), ([49, 51], 1)])
def test_average_precision_is_that_of_the_rare_class(counts, positive):
    rng = np.random.default_rng(0)
    labels, second = rng.integers(0, 2, 80), rng.integers(0, 10, 80) / 16
    results = Table({"label": labels, "probabilities": np.stack([1 - second, second], 1)})
    expected = metrics.average_precision_score(
        labels == positive, results["probabilities"][:, positive]
    )
    assert overall_measures(counts)["average_precision"].compute(results) == pytest.approx(expected)


def test_one_rare_example_that_is_right_proves_little():
    labels, rows = np.arange(200) == 0, np.arange(200)
    results = Table({"label": labels.astype(int), "probabilities": np.eye(2)[labels.astype(int)]})
    ends = intervals(results, overall_measures([199, 1]), choose_units(rows, rows))
    assert ends.pop("accuracy")[0] > 0.97
    assert max(low for low, _ in ends.values()) < 0.6
    assert np.isnan(overall_measures([199, 1])["macro_f1"].compute(results.take(rows[1:])))


def rows(labels, **columns):
    texts = [f"text {n}" for n in range(len(labels))]
    return {"a.csv": pd.DataFrame({"text": texts, "label": labels, **columns}).to_csv(index=False)}


@pytest.mark.parametrize("has_people", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_three_examples_of_a_class_reach_the_three_splits(ingest, project, seed, has_people):
    people = {"user_id": np.arange(300) // 4} if has_people else {}
    found = ingest("text", rows(np.where(np.arange(300) % 100, "ok", "rare"), **people))
    project.set({"split.seed": seed})
    rare = found.assignment().query("label == 'rare'")
    assert sorted(rare["split"]) == ["test", "train", "valid"]


def test_every_fold_tests_a_small_class(ingest, project):
    found = ingest("text", rows(np.where(np.arange(600) % 100, "ok", "rare")))
    for fold in range(5):
        project.set({"fold": fold})
        assert found.assignment().query("label == 'rare'")["split"].nunique() == 3


def test_a_split_that_cannot_hold_both_classes_stops(ingest):
    with pytest.raises(StageworkError, match=r"test split lacks 'rare' \(2 in all\).*perfect"):
        ingest("text", rows(["rare"] * 2 + ["ok"] * 100)).project.run("split", "normalise")


def test_a_given_validation_split_gets_the_class_that_it_lacks(ingest):
    splits = ["train"] * 100 + ["test"] * 20 + ["valid"] * 5
    found = ingest("text", rows(["a", "b"] * 60 + ["a"] * 5, split=splits))
    counts = found.assignment().query("split == 'valid'")["label"].value_counts()
    assert counts.to_dict() == {"a": 5, "b": 5}
    assert "validation split lacks 'b'" in found.warnings


@pytest.fixture
def fraud(ingest, project):
    """A tenth of the rows have a cue, and of those a third are fraud, so none is likely fraud."""
    numbers = np.arange(1200)
    texts = [f"{'odd' if n % 10 == 0 else 'usual'} payment w{n % 7} {n}" for n in numbers]
    frame = pd.DataFrame({"text": texts, "label": np.where(numbers % 30, "ok", "fraud")})
    ingest("text", {"a.csv": frame.to_csv(index=False)})
    settings = {"tasks.text.normalise.vectors": "none", "tasks.text.model.hidden": 16}
    return project.set({"model": "bag", "epochs": 3, "lr": 0.02, **settings}).run(*STAGES[1:])


def test_a_rare_class_leads_picks_the_model_and_is_predicted(fraud):
    card, measured = fraud.card(), fraud.metrics()
    assert next(iter(measured)) == card["headline"]["name"] == card["monitor"]["name"] == "macro_f1"
    tested = fraud.table(paths.LISTED_ASSIGNMENT).query("split == 'test'").set_index("id")
    answers = stagework.load(paths.BEST_MODEL).predict("data/raw/mine/a.csv").set_index("id")
    answers = answers.loc[tested.index]
    expected = metrics.f1_score(tested["label"], answers["label"], average="macro")
    assert measured["macro_f1"] == pytest.approx(expected, abs=1e-6)
    assert measured["recall.fraud"] > 0.5
    threshold = card["calibration"]["thresholds"][0]
    assert (answers["label"] == "fraud").equals(answers["p_fraud"] > threshold)


def test_the_headline_can_be_chosen(fraud):
    for name in ("accuracy", "recall.fraud"):
        fraud.set({"headline": name}).run("baseline", "train", "evaluate")
        assert next(iter(fraud.metrics())) == fraud.card()["monitor"]["name"] == name
        assert ("thresholds" in fraud.card()["calibration"]) == (name != "accuracy")
    with pytest.raises(StageworkError, match=r"headline: 'macro_f' is no measure.*macro_f1"):
        fraud.set({"headline": "macro_f"}).run("train")


def test_the_baselines_figures_do_not_move_with_the_model(fraud):
    before = json.dumps(fraud.metrics()["baseline"])
    fraud.set({"lr": 0.001, "tasks.text.train.class_weights": "balanced"}).run("train", "evaluate")
    assert json.dumps(fraud.metrics()["baseline"]) == before


def test_a_tiny_test_split_is_called_that_with_the_command_for_folds(ingest, project, capsys):
    ingest("text", rows(np.arange(14) * 1.5))
    project.set({"model": "bag", "epochs": 1, "tasks.text.normalise.vectors": "none"})
    measures = project.run(*STAGES[1:]).table(paths.DETAILS / "measures.csv").set_index("measure")
    said = capsys.readouterr().out
    assert "too small to say much" in said
    assert "stagework grid -S fold=0,1,2,3,4" in said
    assert not (measures["low"][["rmse", "mae"]] < 0).any()
    assert not (measures["high"][["r2", "pearson", "spearman"]] > 1).any()
