"""What ships when `model` is empty, and what `effort` changes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import stagework
from stagework.config.settings import load_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.evaluation.stored_results import StoredResults
from stagework.serving.saved import trained_on_file
from stagework.splitting.trained_on import was_trained_on
from stagework.store.hdf5 import read_table
from stagework.store.splits import TEST, VALID
from stagework.supervised.candidates import baseline
from stagework.supervised.candidates.folds import Folds
from stagework.supervised.candidates.problem import Problem
from stagework.training import blending
from stagework.training.step import TrainStep
from tests.encoders import use_encoder
from tests.labelled import use_labels
from tests.projects import PREPARATION, STAGES, same_weights
from tests.serving.test_export import assert_alike, export
from tests.training.breaking import Killed, break_off, kill

BRISK = {"epochs": 1, "batch_size": 16, "lr": 0.003}
TUNED = {**BRISK, "tasks.text.chunk.pairs": "apart"}  # pairs are always fine-tuned


@pytest.fixture
def equal_shares(monkeypatch):
    """Makes every candidate a member, whatever it adds."""
    monkeypatch.setattr(
        blending, "shares_of", lambda found: dict.fromkeys(found.names, 1 / len(found.names))
    )
    monkeypatch.setattr(blending.Blender, "_no_worse_than_its_members", lambda _, shares: shares)


def assert_predicts_what_it_was_tested_on(data, tmp_path):
    results = StoredResults.load(paths.DETAILS).results
    shipped = shutil.copytree(paths.BEST_MODEL, tmp_path / "shipped")
    for folder in ("data/encoder", "data/baseline", "models/trained"):
        shutil.rmtree(folder)
    table = stagework.load(shipped).predict(data).iloc[results["example"]]
    assert np.allclose(table.filter(regex="^p_"), results["probabilities"], atol=1e-3)


@pytest.mark.parametrize("task", ["text", "images"])
def test_the_candidates_are_reported_and_a_poor_network_is_left_out(prepared, task):
    project = prepared(task).set({"model": None, "lr": 1e-9, "epochs": 1}).run("train", "evaluate")
    network = {"text": "decomposable", "images": "resnet"}[task]
    metrics, validation = project.metrics(), project.metrics("validation")
    assert project.card()["shares"] == {"linear": 1}
    assert validation["accuracy"] == validation["candidate.linear.accuracy"]
    assert metrics["accuracy"] > metrics[f"candidate.{network}.accuracy"] + 0.2
    # The baseline's figures come from NumPy, and the model's from torch.
    for name in ("accuracy", "calibration_error"):
        assert metrics[name] == pytest.approx(metrics["baseline"]["linear"][name], abs=1e-4)
    assert "<h2>Candidates</h2>" in paths.REPORT.read_text()
    shutil.copytree(paths.BEST_MODEL, "models/pretrained/mine")
    with pytest.raises(StageworkError, match="no network to start from: it is linear"):
        project.set({"train.init_from": "mine"}).run("train")


def test_a_candidates_figures_are_those_that_it_has_alone(text, equal_shares):
    alone = text.run("train", "evaluate").metrics(), text.metrics("validation")
    assert "shares" not in text.card()
    trained = text.weights()
    text.set({"model": None}).run("train", "evaluate")
    for named, blended in zip(alone, (text.metrics(), text.metrics("validation")), strict=True):
        assert blended["candidate.decomposable.accuracy"] == named["accuracy"]
    assert Path("reports/plots/attention.png").exists()
    shutil.copytree(paths.BEST_MODEL, "models/pretrained/mine")
    again = text.train({"train.init_from": "mine", "lr": 1e-12, "epochs": 1})
    assert same_weights(again, trained, atol=1e-6)


def test_a_blend_of_two_encoders_and_terms_predicts_as_it_was_tested(
    project, equal_shares, tmp_path
):
    use_encoder(project, "sentence", pairs=True, **TUNED).run(*STAGES)
    assert list(project.card()["shares"]) == ["linear", "probe", "finetune"]
    frozen, tuned = (paths.BEST_MODEL / name for name in ("encoder-frozen", "encoder"))
    for saved, source in ((frozen, paths.ENCODER), (tuned, paths.TRAINED_BEST / "encoder")):
        weights = (folder / "model.safetensors" for folder in (saved, source))
        assert len(set(map(Path.read_bytes, weights))) == 1
    assert_predicts_what_it_was_tested_on("data/raw/reviews.csv", tmp_path)


@pytest.mark.parametrize(
    "case", ["texts", *(pytest.param(c, marks=pytest.mark.slow) for c in ("images", "scans"))]
)
@pytest.mark.slow
def test_a_blend_is_exported(project, case, equal_shares):
    if case == "texts":
        use_encoder(project, "sentence", pairs=True, **TUNED)
    else:
        use_labels(project, case, "number").set({"model": None, "epochs": 1})
    project.run(*STAGES)
    assert len(project.card()["shares"]) > 1
    export()
    assert_alike("data/raw/reviews.csv" if case == "texts" else "data/raw/mine", tolerance=1e-3)


@pytest.mark.parametrize("kind", ["multilabel", "number"])
def test_the_linear_model_ships_alone_for_any_label(project, kind):
    metrics = use_labels(project, "texts", kind).set({"model": "linear"}).run(*STAGES).metrics()
    name = "macro_f1" if kind == "multilabel" else "r2"
    assert metrics[name] == pytest.approx(metrics["baseline"]["linear"][name], abs=1e-4)
    assert metrics[name] > 0.6
    assert not paths.LAST_MODEL.exists()


def test_masks_have_no_linear_model(prepared):
    with pytest.raises(StageworkError, match="linear is for classes, several labels or a number"):
        prepared("volumes").set({"model": "linear"}).run("train")


def test_validation_rows_are_learnt_and_are_judged_only_before_that(project):
    """Each word occurs in two rows, and its label is random."""
    labels = np.random.default_rng(0).integers(2, size=150)
    rows = (f"w{n // 2}x {'ab'[n % 2]},{labels[n // 2]},{n // 2}" for n in range(300))
    project.write("data/raw/own.csv", "\n".join(["text,label,customer_id", *rows]))
    project.set({"task": "text", "data": "data/raw/own.csv", "model": "linear"}).run(*STAGES)
    assert project.card()["held_out"] > 240
    assert project.metrics("validation")["accuracy"] < 0.65
    splits, examples = read_table(paths.ASSIGNMENT)["split"], read_table(paths.EXAMPLES)
    seen = was_trained_on(trained_on_file(paths.BEST_MODEL), examples, np.arange(300))
    assert (seen == (splits != TEST)).all()
    answers = stagework.load(paths.BEST_MODEL).predict("data/raw/own.csv")["p_1"][splits == VALID]
    is_one = labels.repeat(2)[splits == VALID] == 1
    assert answers[is_one].min() > answers[~is_one].max()


def test_a_split_by_time_is_never_judged_on_its_past(project):
    rows = (f"word{n},{n % 2},2020-{n // 28 + 1:02}-{n % 28 + 1:02}" for n in range(200))
    project.write("data/raw/own.csv", "\n".join(["text,label,day", *rows]))
    settings = {"model": "linear", "tasks.text.ingest.time": "day"}
    project.set({"task": "text", "data": "data/raw/own.csv", **settings}).run(*PREPARATION)
    folds = Folds.of(read_table(paths.CHUNKS / "train.h5"), 1000, 2)
    ((marks),) = folds.held_out
    assert folds.truth["example"][marks].min() > folds.truth["example"][~marks].max()


def test_a_blend_is_no_worse_than_its_best_member(text, monkeypatch):
    shares = {"linear": 0.0, "decomposable": 1.0}
    monkeypatch.setattr(blending, "shares_of", lambda found: shares)
    validation = (
        text.set({"model": None, "lr": 1e-9, "epochs": 1}).run("train").metrics("validation")
    )
    assert validation["accuracy"] >= validation["candidate.linear.accuracy"] > 0.6
    assert text.card()["shares"]["linear"] > 0.2


def test_class_weights_move_the_linear_models_answers_but_not_the_baselines(text):
    plain = text.set({"model": "linear"}).run("train", "evaluate").metrics()
    weighted = {"tasks.text.train.class_weights": {"neutral": 1e9}}
    metrics = text.set(weighted).run("train", "evaluate").metrics()
    assert (StoredResults.load(paths.DETAILS).results["predicted"] == 2).mean() > 0.5
    assert metrics["baseline"] == plain["baseline"]


def test_rescaling_is_platts():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 1))
    labels = (rng.logistic(size=5000) < 3 * scores[:, 0] - 1).astype(int)
    problem, oracle = Problem("class", 2), LogisticRegression(C=1e6).fit(scores, labels)
    scale, shift = problem.rescaling(scores, problem.targets(labels))
    assert (scale, *shift) == pytest.approx((oracle.coef_.item(), *oracle.intercept_), abs=0.02)
    loss = problem.loss(scale * scores + shift, problem.targets(labels))
    assert loss == pytest.approx(log_loss(labels, oracle.predict_proba(scores)), abs=1e-4)


def test_a_quick_effort_trains_nothing_and_the_standard_one_reuses_its_work(project):
    use_encoder(project, "sentence", pairs=True, effort="quick").run(*STAGES)
    assert not len(project.curves())
    assert {*project.table("reports/details/candidates.csv")["candidate"]} == {"linear", "probe"}
    lock = paths.ENCODER_LOCK.read_bytes()
    project.set({"effort": "standard"}).run("pin")
    assert paths.ENCODER_LOCK.read_bytes() == lock
    standard = load_settings()
    best = project.set({"effort": "best"}) and load_settings()
    assert (standard.model, standard.seeds, best.seeds) == ("finetune", 1, 3)
    assert best.epochs == 2 * standard.epochs
    assert project.set({"effort": "quick", "lr": 0.1}) and load_settings().model == "probe"


def test_a_learning_rate_adds_a_trained_probe_and_keeps_the_fitted_one(
    project, equal_shares, tmp_path
):
    before = use_encoder(project, "sentence").run(*STAGES).metrics()
    rows = project.metrics("validation")["held_out"]
    after = project.set({"lr": 0.01}).run("train", "evaluate").metrics()
    assert list(project.card()["shares"]) == ["linear", "probe", "probe-trained"]
    assert after["candidate.probe.accuracy"] == before["candidate.probe.accuracy"]
    assert project.metrics("validation")["held_out"] == project.card()["examples"]["valid"] < rows
    assert_predicts_what_it_was_tested_on("data/raw/reviews.csv", tmp_path)


def test_a_probe_of_all_the_rows_joins_candidates_that_took_a_sample(project, monkeypatch):
    monkeypatch.setattr(baseline, "_MOST_VALUES", 500)
    metrics = use_encoder(project, "dinov2").run(*STAGES).metrics()
    assert {"candidate.linear.accuracy", "candidate.probe-trained.accuracy"} <= metrics.keys()


def test_the_best_effort_trains_several_seeds_and_resumes_among_them(text, equal_shares):
    text.set({"model": None, "effort": "best", "epochs": 1, "train.checkpoint_every_steps": 2})
    whole = text.run("train").outputs(["models"])
    assert list(text.card()["shares"])[1:] == ["decomposable", "decomposable-2", "decomposable-3"]
    assert not same_weights(text.weights(), text.weights("seed_2"), atol=1e-3)
    break_off(text, TrainStep, "update", 15, kill, Killed)
    assert text.run("train").outputs(["models"]) == whole
