"""What a classifier says beside its label, and how it spells that."""

import io

import numpy as np
import pandas as pd
import pytest

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.evaluation.stored_results import StoredResults
from tests.labelled import use_labels
from tests.projects import PREPARATION, STAGES
from tests.released.fixtures import FIRST
from tests.source_files import pictures, table

PAIRS = FIRST / "inputs/pairs.jsonl"


def test_confidence_and_the_likeliest_labels(text):
    model = stagework.load(text.set({"lr": 0.01}).run("train").root / paths.BEST_MODEL)
    plain = model.predict(PAIRS)
    assert list(plain) == [
        "id",
        "text",
        "text_pair",
        "label",
        *(f"p_{n}" for n in model.labels),
        "error",
    ]
    more = model.predict(PAIRS, confidence=True, top_k=5)
    assert more[list(plain)].equals(plain)
    assert more["label_1"].equals(plain["label"])
    ranked = np.sort(plain.filter(regex="^p_"), 1)[:, ::-1]
    assert np.array_equal(more.filter(like="probability_"), ranked)
    assert np.array_equal(more["confidence"], ranked[:, 0])


def test_abstaining_leaves_out_the_doubtful_half(project, capsys):
    luck = np.random.default_rng(0).integers(0, 2, 1200)
    rows = [f"{n} {'maybe' if n % 2 else ['no', 'yes'][own]},{own}" for n, own in enumerate(luck)]
    own_texts(project, "\n".join(["text,label", *rows[:1000]]))
    project.set({"model": "bag", "epochs": 3, "split.valid": 0.3}).run(*PREPARATION, "train")
    project.write("new.csv", "\n".join(["text,label", *rows[1000:]]))
    capsys.readouterr()
    main(["predict", str(paths.BEST_MODEL), "new.csv", "--abstain", "0.985"])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    answered = ~found["abstained"]
    assert found["label"].notna().equals(answered)
    assert answered.mean() == pytest.approx(0.5, abs=0.05)
    assert (found["label"] == luck[1000:])[answered].mean() > 0.97
    model = stagework.load(paths.BEST_MODEL)
    with pytest.raises(StageworkError, match=r"no threshold shows an accuracy of 0\.999"):
        model.predict(["yes"], abstain=0.999)
    with pytest.raises(StageworkError, match="abstain is 95"):
        model.predict(["yes"], abstain=95)


def test_calibration_changes_the_probabilities_alone(text):
    def run(calibrate):
        weights = text.train({"train.calibrate": calibrate}, "best")
        metrics, results = text.run("evaluate").metrics(), StoredResults.load(paths.DETAILS).results
        return weights, metrics, np.array(results["probabilities"]), text.card()

    (weights, metrics, plain, card), (again, calibrated, found, new) = run(False), run(True)
    assert all(weights[name].equal(again[name]) for name in weights)
    assert metrics["accuracy"] == calibrated["accuracy"]
    assert "calibration" not in card
    powers = plain.astype(float) ** (1 / new["calibration"]["temperature"])
    assert found == pytest.approx(powers / powers.sum(1, keepdims=True), abs=1e-6)


def test_a_released_model_gives_its_confidence_but_cannot_abstain():
    model = stagework.load(FIRST / "text/model")
    assert model.predict(PAIRS, confidence=True)["confidence"].between(1 / 3, 1).all()
    with pytest.raises(StageworkError, match="saved without thresholds"):
        model.predict(PAIRS, abstain=0.9)
    with pytest.raises(StageworkError, match="for a model of classes"):
        stagework.load(FIRST / "melody/model").predict(top_k=2)


def own_texts(project, content, **ingest):
    project.write("data/raw/own.csv", content)
    settings = {"tasks.text.ingest": ingest, "tasks.text.normalise.vectors": "none"}
    return project.set(
        {"task": "text", "data": "data/raw/own.csv", "model": "majority", **settings}
    )


def test_labels_come_back_in_their_commonest_spelling(project):
    rows = "x,NOT  SPAM\n" + table(60).split("\n", 1)[1].replace(",a", ",Not Spam")
    content = "text,label\n" + rows.replace(",b", ",iPhone") + "y,1.0\n"
    own_texts(project, content).set({"train.monitor": "f1.iphone"}).run(*STAGES)
    expected = ["1", "iPhone", "Not Spam"]
    model = stagework.load(paths.BEST_MODEL)
    found = model.predict(["new"])
    assert model.labels == project.card()["labels"] == expected
    assert list(found)[3:-1] == [f"p_{label}" for label in expected]
    mistakes = project.table("reports/details/mistakes.csv")
    assert {*found["label"], *mistakes["label"], *mistakes["predicted"]} == set(expected[1:])
    assert "f1.not spam" in project.metrics()


def test_several_labels_keep_their_spelling_and_give_the_likeliest(project):
    use_labels(project, "texts", "multilabel", model="bag", epochs=1)
    path = paths.RAW / "mine/table.csv"
    rows = pd.read_csv(path)
    rows.assign(tags=rows["tags"].str.title()).to_csv(path, index=False)
    project.run(*STAGES)
    model = stagework.load(paths.BEST_MODEL)
    assert model.predict(path, top_k=1)["label_1"].isin(["Cold", "Lovely", "Odd"]).all()
    assert "Cold|Lovely" in set(project.table("reports/details/mistakes.csv")["label"])
    with pytest.raises(StageworkError, match="for a model of classes"):
        model.predict(path, abstain=0.9)


def test_folders_keep_their_spelling(ingest, project):
    ingest(
        "images",
        pictures("Big Cat", "DOG"),
    )
    project.set({"model": "mlp", "epochs": 1}).run(*PREPARATION[1:], "train")
    assert project.card()["labels"] == ["Big Cat", "DOG"]


def test_many_classes_go_to_a_table_and_not_to_the_metrics(project, capsys):
    rows = "".join(f"word{n % 12} text {n},c{n % 12}\n" for n in range(240))
    own_texts(project, f"text,label\n{rows}")
    project.set({"train.keep_best": ["f1.c3"]}).run(*STAGES)
    metrics, main = project.metrics(), ["accuracy", "macro_f1"]
    assert list(metrics) == [*main, "calibration_error", "f1.c3", "baseline"]
    assert list(metrics["baseline"]["linear"]) == [*main, "calibration_error"]
    assert list(project.metrics("validation")) == [*main, "f1.c3", "loss", "best_epoch", "epochs"]
    assert len(project.table("reports/details/measures.csv")) == 3 + 36
    assert project.table("reports/details/labels.csv")["recall_high"].count() == 12
    assert "recall.c11" in capsys.readouterr().out, "the verbose log has every measure"


@pytest.mark.parametrize("emphasis", [{"balanced_sampling": True}, {"class_weights": "balanced"}])
def test_probabilities_match_the_real_shares_after_a_rare_class_was_favoured(project, emphasis):
    """The label is 1 for 30% of the texts with 'risky', and for 3% of the others."""
    rng = np.random.default_rng(0)
    is_risky = rng.random(2000) < 0.25
    labels = rng.random(2000) < np.where(is_risky, 0.3, 0.03)
    rows = [f"{n} {['plain', 'risky'][int(is_risky[n])]},{int(labels[n])}" for n in range(2000)]
    own_texts(project, "\n".join(["text,label", *rows]))
    project.set({"model": "bag", "epochs": 2, "split.valid": 0.3, "tasks.text.train": emphasis})
    project.set({"train.monitor": "loss"}).run(*PREPARATION, "train")
    answers = stagework.load(paths.BEST_MODEL).predict(["x plain", "x risky"])
    assert list(answers["p_1"]) == pytest.approx([0.03, 0.3], abs=0.07)
    assert list(answers["label"]) == ["0", "1"]  # which is what the emphasis was asked for
