import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from stagework.evaluation.stored_results import StoredResults
from tests.projects import STAGES
from tests.supervised.test_text import own_table
from tests.supervised.test_volumes import with_classes


@pytest.fixture
def away(tmp_path, monkeypatch):
    """Leaves the project for a folder with only `model`, `inputs` and the test's `details`."""

    def leave(project, inputs="data/ingested/toy"):
        project.run("train", "evaluate")
        for name, source in {
            "model": "models/current/best",
            "inputs": inputs,
            "details": "reports/details",
        }.items():
            shutil.copytree(source, tmp_path / "away" / name)
        monkeypatch.chdir(tmp_path / "away")
        shutil.rmtree(project.root)
        return stagework.load("model"), StoredResults.load(Path("details"))

    return leave


def test_text_gives_exactly_what_was_scored(text, away, capsys):
    model, scored = away(text)
    random_state = torch.get_rng_state()
    table = model.predict("inputs/test.jsonl")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert np.array_equal(table.filter(like="p_"), scored.results["probabilities"])
    assert table["id"].tolist() == list(scored.examples["id"])
    assert model.predict(table[["text", "text_pair"]].values.tolist())["label"].equals(
        table["label"]
    )

    table.rename(columns={"text": "Eins", "text_pair": "Zwei"})[["Zwei", "Eins"]].to_excel(
        "new.xlsx"
    )
    capsys.readouterr()
    main(["predict", "model", "new.xlsx", "-S", "text=eins", "-S", "text_pair=zwei"])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["label"].equals(table["label"])
    with pytest.raises(StageworkError, match=r"Found: 'Zwei', 'Eins'"):
        model.predict("new.xlsx")
    with pytest.raises(StageworkError, match="takes 2 text"):
        model.predict(["one text alone"])


def test_single_texts_come_from_lines_and_in_blocks(project, away, monkeypatch):
    monkeypatch.setattr("stagework.supervised.text.predictor.SORTED_TOGETHER", 2)
    model, _ = away(
        own_table(project, model="bag", lr=0.01, batch_size=8).run(*STAGES[:-3]), "data/raw"
    )
    Path("lines.txt").write_text(
        "film 3, was bad\n\n=never seen, review\nfilm was <b>good</b> $x^$\n"
    )
    assert [len(block) for block in model.predict_blocks("lines.txt")] == [3, 1]
    main(["predict", "model", "lines.txt", "-o", "out/labels.csv"])
    with pytest.raises(SystemExit):
        main(["predict", "model", "out", "-o", "out/labels.csv"])
    assert pd.read_csv("out/labels.csv")["label"][[0, 3]].tolist() == ["NOT liked", "=Liked"]


@pytest.mark.parametrize(
    ("goal", "prefix", "column"),
    [("classes", "p_", "probabilities"), ("verification", "e_", "embedding")],
)
def test_images_give_exactly_what_was_scored(prepared, away, goal, prefix, column):
    model, scored = away(
        prepared("images").set({"tasks.images.ingest.goal": goal, "epochs": 1}).run(*STAGES[:-3])
    )
    table = model.predict([f"inputs/{name}" for name in scored.examples["id"]])
    assert np.array_equal(table.filter(regex=f"^{prefix}"), scored.results[column])
    assert len(model.predict(np.zeros((3, 50, 40, 3), np.uint8))) == 3


def test_masks_are_exactly_those_scored_and_never_replace_a_scan(prepared, away):
    model, scored = away(prepared("volumes"))
    assert len(model.predict("inputs", "masks")) == 20
    for name in scored.examples["id"]:
        assert Path("masks", name).read_bytes() == Path("details/masks", name).read_bytes()
    with pytest.raises(StageworkError, match="would replace an input"):
        model.predict("inputs", "inputs")


def test_scans_get_the_labels_that_were_scored(prepared, away):
    model, scored = away(
        with_classes(prepared("volumes")).set({"epochs": 1, "model": "poolnet"}).run(*STAGES[:-3]),
        "data/raw",
    )
    table = model.predict("inputs/cubes.npz").set_index("id").loc[list(scored.examples["id"])]
    assert np.array_equal(table.filter(like="p_"), scored.results["probabilities"])


def test_an_arrangement_is_the_one_that_evaluate_wrote(prepared, away):
    away(prepared("orchestration"))
    main(["predict", "model", "details/piano.mid"])
    assert (
        Path("predictions/piano.mid").read_bytes() == Path("details/arrangement.mid").read_bytes()
    )


def test_melodies_are_the_ones_that_evaluate_wrote(prepared, away):
    model, _ = away(prepared("melody"))
    main(["predict", "model", "-o", "new"])
    assert Path("new/sample_4.mid").read_bytes() == Path("details/sample_4.mid").read_bytes()
    assert len(model.predict([60, -2], count=2, length=16)) == 2
    with pytest.raises(StageworkError, match="Did you mean 'temperature'"):
        model.predict(temprature=2)
    with pytest.raises(StageworkError, match="length is 'long'"):
        model.predict(length="long")
