"""The table task, from files to predictions and exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from stagework.training.step import TrainStep
from tests.encoders import use_encoder, write_encoder
from tests.projects import STAGES
from tests.serving.test_export import assert_alike, export
from tests.training.breaking import Killed, break_off, kill, resume

BEST = "models/current/best"


def claims(count=600, seed=0):
    """The label is the majority of three votes, so any two columns give only 0.75."""
    rng = np.random.default_rng(seed)
    old, north, urgent = rng.random((3, count)) < 0.5
    dishes = rng.integers(count // 8, size=count).astype(str)
    return pd.DataFrame(
        {
            "Age (years)": np.round(rng.uniform(20, 40, count) + 40 * old, 2),
            "town": np.where(north, rng.choice(["Oban", "Wick"], count), "Hove"),
            "note": np.char.add(np.where(urgent, "a cold dish ", "a lovely dish "), dishes),
            "paid": np.where(old * 1 + north + urgent > 1, "yes", "no"),
        }
    )


def use_table(project, table, columns=None, **settings):
    project.write("data/raw/claims.csv", table.to_csv(index=False))
    ingest = {"label": "paid", "columns": columns or {}}
    chosen = {"task": "table", "data": "data/raw/claims.csv", "tasks.table.ingest": ingest}
    return project.set({**chosen, "encoder": "none", "epochs": 6, **settings})


def test_a_number_a_category_and_a_text_are_learnt_together(project, capsys):
    use_table(project, claims().assign(noise=np.arange(600) * 7 % 11), epochs=None).run(*STAGES)
    metrics = project.metrics()
    assert metrics["accuracy"] > 0.97
    for name in ("linear", "tabm", "trees"):
        assert metrics[f"candidate.{name}.accuracy"] > 0.9
    assert sum(project.card()["shares"].values()) == pytest.approx(1)
    assert project.table("reports/details/columns.csv")["column"].tolist()[-1] == "noise"
    page = Path("reports/report.html").read_text()
    assert "<h2>Candidates</h2>" in page
    assert "<h2>Which columns matter</h2>" in page
    assert {path.suffix for path in Path(BEST).iterdir()} == {".json", ".safetensors", ".md"}

    model, new = stagework.load(BEST), claims(200, seed=1).assign(noise=1)
    answers = model.predict(new[["note", "noise", "paid", "town", "Age (years)"]])
    assert (answers["label"] == new["paid"]).mean() > 0.97
    with pytest.raises(StageworkError, match="no column 'town'"):
        model.predict(new.drop(columns="town"))
    new.drop(columns="town").to_csv("short.csv", index=False)
    with pytest.raises(StageworkError, match="column 'town'"):
        model.predict("short.csv")

    new.loc[0, "Age (years)"], new.loc[1, "town"], new.loc[2, "note"] = None, "Rome", None
    new.to_csv("new.csv", index=False)
    from_file = model.predict("new.csv")
    assert np.allclose(from_file["p_yes"], model.predict(new)["p_yes"], atol=1e-6)
    assert "Warning" not in capsys.readouterr().out.partition("The report is")[2]
    model.predict(new.assign(town="H"))
    assert "100% of 'town' are new categories" in capsys.readouterr().out
    main(["score", BEST, "new.csv", "--format", "json"])
    accuracy = (from_file["label"] == new["paid"]).mean()
    assert json.loads(capsys.readouterr().out)["measures"]["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (None, "class"),
        pytest.param("linear", "multilabel", marks=pytest.mark.slow),
        pytest.param("trees", "multilabel", marks=pytest.mark.slow),
        pytest.param("trees", "number", marks=pytest.mark.slow),
        pytest.param("tabm", "number", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_each_model_ships_and_is_exported_without_torch(project, model, kind):
    table = claims().assign(born=pd.date_range("1990-01-13", periods=600, freq="5D"))
    noise = np.random.default_rng(0).normal(size=600)
    table["paid"] = {
        "class": table["paid"].where(noise < 1.5, "later"),
        "multilabel": table["paid"] + np.where(table["Age (years)"] + 9 * noise > 50, ";old", ""),
        "number": (table["paid"] == "yes") * 30 + table["Age (years)"] + 9 * noise,
    }[kind]
    use_table(project, table, model=model).run(*STAGES)
    if model in ("linear", "trees"):
        assert project.card()["shares"] == {model: 1}
    name = {"class": "accuracy", "multilabel": "macro_f1", "number": "r2"}[kind]
    assert project.metrics()[name] > 0.75
    if model:
        assert project.metrics()[name] == project.metrics().get(
            f"candidate.{model}.{name}", project.metrics()[name]
        )
    export()
    assert len(assert_alike("data/raw/claims.csv", tolerance=1e-3)) == 600
    if kind == "number":
        export(BEST, "--quantize")
        assert len(assert_alike("data/raw/claims.csv", tolerance=3)) == 600


@pytest.mark.slow
def test_a_broken_run_and_a_second_run_end_with_the_same_bytes(project):
    folders = ("models", "reports", "data/baseline", "data/blend")
    use_table(project, claims(300), **{"train.checkpoint_every_steps": 3}).run(*STAGES)
    unbroken = project.outputs(folders)
    project.run("baseline")
    break_off(project, TrainStep, "update", 11, kill, Killed)
    assert resume(project).run("evaluate").outputs(folders) == unbroken


def test_the_weakest_slice_is_where_the_labels_are_noise(project):
    table = claims(2000).drop(columns="note")
    guesses = np.random.default_rng(0).choice(["yes", "no"], 2000)
    table["paid"] = np.where(
        table["town"] == "Wick", guesses, np.where(table["Age (years)"] > 50, "yes", "no")
    )
    use_table(project, table, model="linear").run(*STAGES)
    weakest = project.table("reports/details/slices.csv").iloc[0]
    assert (weakest["column"], weakest["slice"]) == ("town", "Wick")
    assert weakest["accuracy"] < 0.7
    mistakes = project.table("reports/details/mistakes.csv")
    assert list(mistakes)[:3] + list(mistakes)[-2:] == [
        "id",
        "label",
        "predicted",
        "Age (years)",
        "town",
    ]
    assert mistakes["town"].mode()[0] == "Wick"


@pytest.mark.slow
def test_the_models_of_two_folds_make_an_ensemble(project):
    use_table(project, claims(), model="trees")
    for fold in (0, 1):
        project.set({"fold": fold}).run(*STAGES)
        shutil.copytree(BEST, f"fold{fold}")
    main(["ensemble", "fold0", "fold1", "-o", "both"])
    new = claims(50, seed=1)
    members = [stagework.load(f"fold{fold}").predict(new)["p_yes"] for fold in (0, 1)]
    assert np.allclose(stagework.load("both").predict(new)["p_yes"], np.mean(members, 0), atol=0.05)


def test_each_text_column_has_its_encoder_lock_and_embeddings(project):
    table = claims(300).assign(title=[f"a review of {n % 90}" for n in range(300)])
    noise = np.random.default_rng(0).normal(size=300)
    table["paid"] = table["Age (years)"] + 50 * table["note"].str.contains("cold") + noise
    use_encoder(project, "sentence")
    use_table(project, table, encoder="models/pretrained/sentence").run(*STAGES)
    assert project.metrics()["rmse"] < 0.3 * table["paid"].std()
    assert list(json.loads(Path("encoder.lock").read_text())["inputs"]) == ["3_note", "4_title"]
    assert sorted(path.name for path in Path("data/embedded").iterdir()) == ["3_note", "4_title"]

    # Prediction runs the encoder that the model carries, where training read cached embeddings.
    Path("data").rename("elsewhere")
    answers = stagework.load(BEST).predict(table)
    assert np.sqrt(np.square(answers["value"] - table["paid"]).mean()) < 0.3 * table["paid"].std()


@pytest.mark.parametrize("encoder", ["none", pytest.param("vit", marks=pytest.mark.slow)])
def test_a_photo_counts_beside_the_other_columns(project, encoder):
    rng, count = np.random.default_rng(0), 240
    is_red, is_old = rng.random((2, count)) < 0.5
    (folder := Path("data/raw/pets/photos")).mkdir(parents=True)
    for number, red in enumerate(is_red):
        pixels = rng.integers(0, 120, (16, 16, 3)) + np.roll([120, 0, 0], 1 - red)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    table = pd.DataFrame({"photo": [f"photos/{number}.png" for number in range(count)]})
    table["age"] = rng.uniform(0, 5, count) + 8 * is_old
    table["paid"] = np.where(is_red & is_old, "yes", "no")
    table.loc[0, "photo"] = None
    table.to_csv("data/raw/pets/pets.csv", index=False)
    if encoder != "none":
        encoder = str(write_encoder(encoder, Path("models/pretrained", encoder)))
    use_table(project, table, data="data/raw/pets", encoder=encoder).run(*STAGES)
    assert project.metrics()["accuracy"] > 0.93
    answers = stagework.load(BEST).predict("data/raw/pets/pets.csv")
    assert (answers["label"] == table["paid"]).mean() > 0.95
    if encoder != "none":
        export()
        assert len(assert_alike("data/raw/pets", tolerance=1e-3)) == count


@pytest.mark.slow
def test_seeds_are_compared_and_the_network_is_tuned_under_dvc(project):
    project.set({"task": "table", "data": "toy", "epochs": 2}).under_dvc().shell("dvc repro")
    project.commit()
    log = project.shell("dvc exp run -S lr=0.01")
    assert "Running stage 'baseline'" not in log
    assert "candidate.tabm." in project.shell("dvc metrics diff --all")
    assert "Training seed 1 of main" in project.shell("stagework compare main --seeds 2")
    assert "Trial 1:" in project.shell("stagework tune --trials 2")
    assert "tunes itself" in project.shell("stagework tune -S model=trees", fails=True)
