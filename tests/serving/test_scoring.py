"""`stagework score`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.evaluation.stored_results import StoredResults
from stagework.store.hdf5 import read_table
from tests.labelled import use_labels
from tests.projects import SMALL, STAGES, TASKS, Project
from tests.released.fixtures import FIRST
from tests.source_files import picture


@pytest.fixture
def score(capsys):
    def run(*arguments, fails=False):
        capsys.readouterr()
        if fails:
            with pytest.raises(SystemExit, match="1"):
                main(["score", *map(str, arguments)])
            return capsys.readouterr().err
        main(["score", *map(str, arguments)])
        printed = capsys.readouterr().out
        return json.loads(printed) if "json" in arguments else printed

    return run


@pytest.mark.parametrize("task", [*TASKS, "verification"])
def test_the_test_files_give_what_evaluate_reported(prepared, task, score, tmp_path, monkeypatch):
    project = prepared("images" if task == "verification" else task).set({"epochs": 1})
    if task == "verification":
        project.set({"tasks.images.ingest.goal": task}).run(*STAGES[:-3])
    measures = project.run("train", "evaluate").table("reports/details/measures.csv")
    reported = dict(zip(measures["measure"], measures["value"], strict=True))
    names = {
        name.split(":")[0].split(".")[0]
        for name in StoredResults.load(paths.DETAILS).examples["id"]
    }
    shutil.copytree(paths.BEST_MODEL, tmp_path / "away/model")
    for path in filter(Path.is_file, paths.TOY.rglob("*")):
        name = path.relative_to(paths.TOY).as_posix()
        if names & {name.split(".")[0].replace("labelsTr", "imagesTr"), name.rpartition("/")[0]}:
            Project(tmp_path / "away/new").write(name, path.read_bytes())
    monkeypatch.chdir(tmp_path / "away")
    shutil.rmtree(project.root)

    found = score("model", "new", "--format", "json", "--report", "new.html", "--against", "model")
    assert found["measures"] == pytest.approx(
        {name: reported[name] for name in found["measures"]}, abs=1e-4
    )
    low, high = found["intervals"][found["headline"]]
    assert low <= found["measures"][found["headline"]] <= high
    assert (found["trained_on"], found["unseen_labels"]) == (None, {})
    assert {own["verdict"] for own in found["against"]["measures"].values()} == {"cannot tell"}
    assert found["headline"] in Path("new.html").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["model", "new", "new.html"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A good and a useless model of 200 reviews, from a file with its own layout."""
    project = Project.create(tmp_path_factory.mktemp("scored"))
    rows = reviews(0, 200).assign(Shop=np.arange(200) // 2)
    project.write("data/raw/own.csv", rows.to_csv(sep=";", index=False).encode("cp1252"))
    ingest = {
        "text": "Review",
        "label": "Mood",
        "group": "Shop",
        "separator": ";",
        "encoding": "cp1252",
    }
    project.set(
        {"task": "text", "data": "data/raw/own.csv", "lr": 0.02, "batch_size": 8, **SMALL["text"]}
    )
    project.set({"tasks.text.ingest": ingest, "tasks.text.normalise.vectors": "none"})
    project.run(*STAGES[:-4])
    for name in ("bag", "majority"):
        project.set({"model": name}).run("train")
        shutil.copytree(project.root / paths.BEST_MODEL, project.root / name)
    shutil.copy(project.root / paths.MODELS / "trained_on.h5", project.root)
    return project.root


def reviews(first, count):
    numbers = range(first, first + count)
    words, moods = ["café", "soup", "noise"], ["Glad", "Calm", "Cross"]
    texts = [f"visit {n} had {words[n % 3]}" for n in numbers]
    return pd.DataFrame({"Review": texts, "Mood": [moods[n % 3] for n in numbers]})


def test_unseen_labels_are_named_and_count_as_scikit_learn_counts_them(models, score, tmp_path):
    new = reviews(500, 60)
    new.loc[:4, "Mood"] = ["Sad", "Sad", "sad", "Wild", "Glad"]
    new.to_csv(path := tmp_path / "new.csv", index=False)
    found = score(models / "bag", path, "--format", "json", "--report", tmp_path / "new.html")
    true, given = new["Mood"].str.title(), stagework.load(models / "bag").predict(path)["label"]
    assert found["unseen_labels"] == {"Sad": 3, "Wild": 1}
    assert found["measures"]["accuracy"] == pytest.approx(metrics.accuracy_score(true, given))
    expected = metrics.f1_score(true, given, average="macro")
    assert found["measures"]["macro_f1"] == pytest.approx(expected, abs=1e-6)
    assert "count as mistakes: 'Sad' (3), 'Wild' (1)." in score(models / "bag", path)


def test_training_examples_are_noticed_and_left_out_of_the_verdict(models, score, tmp_path):
    mixed = pd.concat([reviews(0, 200), reviews(500, 30)]).set_axis(["review", "label"], axis=1)
    mixed.assign(review=mixed["review"].str.upper()).to_excel(path := tmp_path / "new.xlsx")
    found = score(models / "bag", path, "--against", models / "majority", "--format", "json")
    trained = sum(json.loads((models / "bag/normaliser.json").read_text())["label_counts"])
    assert 130 < found["trained_on"] == trained < 170
    assert (found["examples"], found["measures"]["accuracy"]) == (230 - trained, 1)
    assert found["against"]["examples"]["compared"] == 230 - trained
    assert found["against"]["measures"]["accuracy"]["verdict"] == "better"
    table = score(models / "majority", path, "--against", models / "bag", "--format", "markdown")
    assert "is worse than" in table
    assert "| accuracy | " in table
    assert "± 0" not in table


def test_other_columns_are_named_with_s_and_mistakes_are_explained(models, score, tmp_path):
    reviews(500, 30).set_axis(["Eins", "Zwei"], axis=1).to_csv(path := tmp_path / "new.csv")
    model = models / "bag"
    assert "no column 'Review'" in score(model, path, fails=True)
    assert "is 1.0000 (95% interval 0.8" in score(
        model, path, "-S", "text=Eins", "-S", "label=Zwei"
    )
    for arguments, said in [
        ((model, path, "-S", "lable=Zwei"), "Did you mean 'label'"),
        ((model, path, "-S", "label_kind=number"), "label_kind"),
        ((model, tmp_path / "absent.csv"), "does not exist"),
        ((tmp_path, path), "not a model's folder"),
        ((model, path, "--against", FIRST / "melody/model"), "for melody"),
        ((model, path, "--report", path), "ends in .html"),
        ((FIRST / "text/model", path, "-S", "text=Eins", "-S", "label=Zwei"), "takes pairs"),
    ]:
        assert said in score(*arguments, fails=True)


@pytest.mark.parametrize(("inputs", "kind"), [("texts", "number"), ("images", "multilabel")])
def test_numbers_and_several_labels(project, inputs, kind, score):
    use_labels(project, inputs, kind, epochs=1).run(*STAGES[:-4], "train")
    rows = project.table("data/raw/mine/table.csv")
    held_out = np.flatnonzero(read_table(paths.ASSIGNMENT)["split"])
    rows.loc[held_out[0], ["tags", "score"]] = "brand new", -1
    rows.to_csv("data/raw/mine/table.csv", index=False)
    found = score(paths.BEST_MODEL, "data/raw/mine", "--format", "json", "--report", "a.html")
    assert found["examples"] == 160 - found["trained_on"] < 70
    assert found["unseen_labels"] == ({"brand new": 1} if kind == "multilabel" else {})
    if kind == "number":
        values = stagework.load(paths.BEST_MODEL).predict("data/raw/mine/table.csv")["value"]
        expected = metrics.root_mean_squared_error(rows["score"][held_out], values[held_out])
        assert found["measures"]["rmse"] == pytest.approx(expected, rel=1e-4)


def test_deep_images_keep_the_range_of_training(ingest, project, score):
    def scans(*levels):
        noise = np.random.default_rng(0).integers(0, 50, (20, 8, 8))
        return {
            f"{'ab'[side]}/{n}.png": picture(0, pixels=(level + noise[n]).astype(np.uint16))
            for side, level in enumerate(levels)
            for n in range(20)
        }

    ingest("images", scans(1000, 2000))
    project.set({"model": "mlp", "epochs": 3, "batch_size": 16}).run(*STAGES[1:-4], "train")
    for name, content in scans(1010).items():  # alone, they would be stretched to white
        project.write(f"new/{name}", content)
    assert score(paths.BEST_MODEL, "new", "--format", "json")["measures"]["accuracy"] == 1


@pytest.mark.parametrize(("case", "given"), [("text", "pairs.jsonl"), ("volumes", "cubes.npz")])
def test_a_released_model_is_scored_though_it_lacks_its_training_examples(
    case, given, score, tmp_path
):
    path = FIRST / "inputs" / given
    found = score(FIRST / case / "model", path, "--format", "json")
    assert found["trained_on"] is None
    assert "cannot tell whether it was trained on" in found["warnings"][0]
