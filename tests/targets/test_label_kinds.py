"""Several labels and numbers, from files to predictions, on every input."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.evaluation.stored_results import StoredResults
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.training import probe
from stagework.training.step import TrainStep
from tests.encoders import write_encoder
from tests.labelled import INPUTS, TAGS, use_labels
from tests.projects import PREPARATION, STAGES
from tests.source_files import table
from tests.training.breaking import break_off, resume, terminate

KINDS = ["multilabel", "number"]
BRISK = {"lr": 0.005, "epochs": 20, "train.patience": 20, "tasks.text.model.hidden": 48}


def with_encoder(project, inputs, kind, **settings):
    name = "vit" if inputs == "images" else "sentence"
    write_encoder(name, project.root / "models/pretrained" / name)
    return use_labels(project, inputs, kind, **{"encoder": name, "model": None, **settings})


def predictions_and_truth(project, inputs, split="test", model="best"):
    """What `predict` gives for a split's files, beside the rows of the user's own table."""
    table = project.table("data/raw/mine/table.csv").fillna({"tags": ""})
    source = "data/raw/mine/table.csv" if INPUTS[inputs] == "text" else "data/raw/mine"
    predicted = stagework.load(f"models/current/{model}").predict(source).set_index("id")
    table.index = table.get("path", [f"table.csv:{row + 2}" for row in range(len(table))])
    ids = list(
        read_table(paths.EXAMPLES)["id"].take(read_table(paths.CHUNKS / f"{split}.h5")["example"])
    )
    return predicted.loc[ids], table.loc[ids]


def check_measures(found, predicted, truth):
    """The reported measures follow from `predict`'s output and the user's file alone."""
    if "labels" in predicted:
        true, given = (
            np.array([[tag in cell for tag in TAGS] for cell in cells])
            for cells in (truth["tags"], predicted["labels"])
        )
        scores = predicted[[f"p_{tag}" for tag in TAGS]]
        expected = {
            "macro_f1": metrics.f1_score(true, given, average="macro"),
            "mean_average_precision": metrics.average_precision_score(true, scores),
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.011)
    else:
        error = metrics.root_mean_squared_error(truth["score"], predicted["value"])
        assert found["rmse"] == pytest.approx(error, rel=1e-3)
        covered = truth["score"].between(predicted["low"] - 1e-3, predicted["high"] + 1e-3)
        assert found["coverage"] == pytest.approx(covered.mean(), abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inputs", INPUTS)
def test_from_scratch(project, inputs, kind):
    found = use_labels(project, inputs, kind, **BRISK).run(*STAGES).metrics()
    check_measures(found, *predictions_and_truth(project, inputs))
    page, baselines = paths.REPORT.read_text(), found.pop("baseline")
    assert len(re.findall(r'"95% interval">[-\d.]+ to ', page)) == len(found)
    if kind == "multilabel":
        assert min(found["macro_f1"], baselines["linear"]["macro_f1"]) > 0.8
        assert 0.3 < baselines["priors"]["macro_f1"] < 0.65
        assert project.table("reports/details/labels.csv")["label"].sort_values().tolist() == TAGS
        assert "Each label" in page
    else:
        assert min(found["r2"], baselines["linear"]["r2"]) > 0.6
        assert -0.1 < baselines["mean"]["r2"] <= 0
        assert all(
            title in page for title in ("predicted against true", "residuals", "90% interval")
        )
        worst = project.table("reports/details/mistakes.csv").iloc[0]
        assert worst["residual"] == pytest.approx(worst["label"] - worst["predicted"], abs=0.11)
        assert abs(worst["residual"]) > found["rmse"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inputs", ["texts", "pairs", "images"])
def test_on_an_encoder(project, inputs, kind):
    with_encoder(project, inputs, kind, epochs=None).run(*PREPARATION, "baseline")
    for model in ("probe", "finetune", "lora"):
        project.set({"model": model} | ({} if model == "probe" else {"epochs": 3, "lr": 0.003}))
        curves = project.run("train", "evaluate").curves()
        check_measures(project.metrics(), *predictions_and_truth(project, inputs))
        if model == "probe":
            start = curves["monitored"][0]
        else:
            assert curves["monitored"][0] == pytest.approx(start, rel=1e-4)
            assert curves["valid_loss"].nunique() == 4


@pytest.mark.parametrize("kind", KINDS)
def test_the_probe_is_scikit_learns(project, kind, monkeypatch):
    monkeypatch.setattr(probe, "_COSTS", (0.05,))
    monkeypatch.setattr(probe, "_NUMBER_COSTS", ())
    context = with_encoder(project, "texts", kind, model="probe").run(*PREPARATION).context()
    head, chunks = context.new_model().head, context.chunks["train"]
    embeddings, truth = (
        chunks.take("embedding", np.arange(len(chunks.table))),
        chunks.table["label"],
    )
    features, outputs = head.standardised(embeddings).numpy(), head(embeddings)["logits"].detach()
    if kind == "number":
        expected = Ridge(10).fit(features, (truth - truth.mean()) / truth.std()).predict(features)
        assert np.allclose(outputs[:, 0], expected, atol=0.01)
    else:
        oracle = LogisticRegression(C=0.05, tol=1e-8)
        expected = [oracle.fit(features, own).predict_proba(features)[:, 1] for own in truth.T]
        assert np.allclose(outputs.sigmoid().T, expected, atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_each_saved_model_has_its_own_calibration_and_resumes_exactly(project, kind):
    settings = {
        "model": "ensemble",
        "lr": 0.01,
        "train.snapshot_every_epochs": 1,
        "train.validate_every_epochs": 2,
        "train.checkpoint_every_steps": 2,
    }
    whole = use_labels(project, "pairs", kind, **settings).run(*PREPARATION, "train").outputs()
    models = ["snapshots/epoch_1", "snapshots/epoch_2", "last"]
    assert len({json.dumps(project.card(model)["calibration"]) for model in models}) == 3
    for model in models:
        predicted, truth = predictions_and_truth(project, "pairs", "valid", model)
        check_measures(project.card(model)["validation"], predicted, truth)
        if kind == "number":
            others, truth = predictions_and_truth(project, "pairs", "calibration", model)
            assert others.index.intersection(predicted.index).empty
            errors = np.sort(abs(truth["score"] - others["value"]))
            width = errors[int(np.ceil(0.9 * (len(errors) + 1))) - 1]
            assert np.allclose(predicted["high"] - predicted["value"], width, atol=1e-3)
    break_off(project, TrainStep, "update", 15, terminate, Paused)
    assert resume(project).outputs() == whole


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_fitted_to_the_test_labels(project, kind):
    use_labels(project, "texts", kind).run(*STAGES)
    fitted = project.outputs(["models", "data/normaliser"])
    before, linear = StoredResults.load(paths.DETAILS).results, read_table(paths.LINEAR_RESULTS)
    test = read_table(paths.CHUNKS / "test.h5")
    turned = Table({**test.columns, "label": test["label"][::-1].copy()}, test.meta)
    (paths.CHUNKS / "test.h5").unlink()
    write_table(paths.CHUNKS / "test.h5", turned)
    project.run("baseline", "train", "evaluate")
    assert project.outputs(["models", "data/normaliser"]) == fitted
    decided = "predicted" if kind == "multilabel" else "low"
    after = StoredResults.load(paths.DETAILS).results, read_table(paths.LINEAR_RESULTS)
    for old, new, column in zip((before, linear), after, (decided, "logits"), strict=True):
        assert np.array_equal(old[column], new[column])
        assert not np.array_equal(old["label"], new["label"])


def test_a_robust_loss_withstands_wild_numbers(project):
    with_encoder(project, "images", "number", model="probe", epochs=None)
    table = project.table("data/raw/mine/table.csv")
    table.loc[::16, "score"] += 3000
    table.to_csv("data/raw/mine/table.csv", index=False)
    project.run(*PREPARATION)
    errors = {
        loss: project.set({"train.objectives": {loss: 1}}).run("train").metrics("validation")["mae"]
        for loss in ("mse", "huber", "mae")
    }
    assert errors["mae"] < errors["huber"] < errors["mse"]


def test_a_small_validation_split_gives_no_interval_and_says_so(project, capsys):
    use_labels(project, "texts", "number", **{"split.valid": 0.03})
    project.write(name := "data/raw/few.csv", table(60, header="text,score", row="t {n},{n}.5"))
    project.set({"data": name}).run(*STAGES)
    assert "have no interval, which needs 18 validation examples" in capsys.readouterr().out
    assert "coverage" not in project.metrics()
    assert stagework.load(paths.BEST_MODEL).predict(["odd"])["high"][0] == np.inf


def test_labels_that_training_lacks_are_named_in_the_report(project):
    use_labels(project, "texts", "multilabel")
    project.write("data/raw/mine/test.csv", "text,tags\nthe soup,<b>new;cold\nthe film,odd\n")
    project.run(*STAGES)
    assert "no measure counts them: &#39;&lt;b&gt;new&#39; (1)" in paths.REPORT.read_text()


@pytest.mark.parametrize(
    ("inputs", "kind", "settings", "message"),
    [
        ("texts", "number", {"tasks.text.train.class_weights": "balanced"}, "has no classes"),
        ("texts", "multilabel", {"tasks.text.train.balanced_sampling": True}, "is for classes"),
        ("pairs", "number", {"tasks.text.train.symmetric_labels": "a"}, "is for classes"),
        ("texts", "number", {"train.objectives": {"xent": 1}}, "mse, mae, huber"),
        ("images", "multilabel", {"train.objectives": {"triplet": 1}}, "no objective 'triplet'"),
        ("images", "number", {"tasks.images.ingest.goal": "verification"}, "label_kind: class"),
    ],
)
def test_a_setting_for_classes_is_refused(project, inputs, kind, settings, message):
    with pytest.raises(StageworkError, match=message):
        use_labels(project, inputs, kind, **settings).run(*PREPARATION, "train")


def test_one_number_for_all_is_refused(project):
    use_labels(project, "texts", "number")
    project.table("data/raw/mine/table.csv").assign(score=7).to_csv("data/raw/mine/table.csv")
    with pytest.raises(StageworkError, match="run from 7 to 7"):
        project.run(*PREPARATION)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "headline"), [("multilabel", "macro_f1"), ("number", "rmse")])
def test_compare_summary_and_predict(project, kind, headline, capsys):
    def command(*arguments):
        capsys.readouterr()
        main(arguments)
        return capsys.readouterr().out

    use_labels(project, "texts", kind, model="bag", epochs=1, lr=1e-5).under_dvc().shell(
        "dvc repro"
    )
    project.commit()
    project.shell("dvc exp run -n good -S lr=0.01 -S epochs=30")
    compare = ("compare", "main", "--format", "json")
    first, single = next(iter(json.loads(command(*compare))["measures"].items()))
    assert first == headline
    assert single["b"] == pytest.approx(project.metrics()[headline], abs=1e-6)
    if kind == "number":  # whose headline is better when it is lower
        measures = json.loads(command(*compare, "--seeds", "3"))["measures"]
        assert measures[headline]["verdict"] == "better"
        assert measures.get("coverage", {}).get("verdict") not in ("better", "worse")
    summary = command("summary")
    assert headline in summary
    assert summary.index("0.01") < summary.index("1e-05")

    shutil.copytree(paths.BEST_MODEL, "shipped")
    Path("new.txt").write_text("the soup was very very quite cold odd .\n")
    command("predict", "shipped", "new.txt", "-o", "out.csv")
    (row,) = pd.read_csv("out.csv").to_dict("records")
    if kind == "multilabel":
        limits = project.card()["calibration"]["thresholds"]
        assert row["labels"] == "|".join(tag for tag in limits if row[f"p_{tag}"] >= limits[tag])
        assert row["p_lovely"] < 0.5 < row["p_cold"]
    else:
        assert row["low"] < row["value"] == pytest.approx(1010, abs=15)
