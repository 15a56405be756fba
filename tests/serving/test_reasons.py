"""Explanations name the planted cause, and wrong labels and moved data are noticed."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from tests.projects import STAGES
from tests.serving.models import CUES, FILLER, loans, patched, tickets


@pytest.mark.parametrize("name", ["text", "tags"])
def test_the_planted_word_comes_first(saved, name):
    new = tickets(60, 1)
    table = stagework.load(saved(name)).predict([*new["Body"], None, "?", "broken"], explain=True)
    assert (table["reason_1"][:60] == new["label"].map(CUES)).mean() >= 0.9
    assert (table["effect_1"][:60] > 0).all()
    assert table["effect_1"][60:].isna().tolist() == [True, True, False]


def test_the_planted_word_is_found_among_hundreds(saved):
    rng, new = np.random.default_rng(0), tickets(20, 1)
    unknown = [f"x{number}" for number in range(300)]
    texts = [" ".join(rng.permutation([*unknown, *text.split()])) for text in new["Body"]]
    table = stagework.load(saved("tags")).predict(texts, explain=True)
    assert (table["reason_1"] == new["label"].map(CUES)).mean() >= 0.9


@pytest.mark.parametrize("name", ["table", "cost"])
def test_the_planted_column_comes_first(saved, name):
    new = loans(100, 1)
    table = stagework.load(saved(name)).predict(new, explain=True)
    assert (table["reason_1"] == "debt").mean() >= 0.9
    if name == "cost":  # it is three times the debt, whose mean is 100
        assert np.abs(table["effect_1"] - 3 * (new["debt"] - 100)).mean() < 15


def test_the_planted_patch_is_the_hottest(saved):
    pixels, _, centres = patched(30, 1)
    table = stagework.load(saved("photos")).predict(pixels, "out", explain=True)
    distances = np.abs(table[["heat_y", "heat_x"]].to_numpy() - centres).max(1)
    assert (distances <= 1 / 6).mean() >= 0.9
    drawn = np.asarray(Image.open(table["heat_map"][0])).astype(int)
    reddest = np.unravel_index((drawn[..., 0] - drawn[..., 1]).argmax(), drawn.shape[:2])
    assert np.abs(np.array(reddest) / len(drawn) - centres[0]).max() <= 1 / 6


def test_a_model_that_gives_no_reasons_says_so(prepared):
    prepared("melody").set({"epochs": 1}).run("train")
    with pytest.raises(StageworkError, match="explain is for tables, texts and images"):
        stagework.load("models/current/best").predict(explain=True)


@pytest.mark.parametrize("kind", ["class", "multilabel", "number"])
@pytest.mark.parametrize("is_large", [False, True])
def test_changed_labels_lead_the_suspects(project, monkeypatch, kind, is_large):
    if is_large:  # so that one fold is scored, and the model is fitted to a sample
        monkeypatch.setattr("stagework.supervised.candidates.folds._MOST_WORK", 1)
        monkeypatch.setattr("stagework.supervised.candidates.baseline._MOST_VALUES", 50_000)
    table = tickets(600)
    numbers, is_changed = table["label"].factorize()[0], np.arange(600) % 20 == 3
    numbers = (numbers + is_changed) % 3
    table["label"] = 10.5 * numbers if kind == "number" else np.array(["a", "b", "c"])[numbers]
    project.write("data/raw/rows.csv", table.to_csv(index=False))
    text = {"ingest": {"label_kind": kind}, "normalise": {"vectors": "none"}}
    chosen = {"task": "text", "data": "data/raw/rows.csv", "encoder": "none", "model": "linear"}
    project.set({**chosen, **{f"tasks.text.{key}": text[key] for key in text}}).run(*STAGES)

    assignment = project.table("data/split/assignment.csv")
    is_learnt = (assignment["split"] != "test").to_numpy()
    suspects = project.table("reports/details/suspect_labels.csv")
    assert set(suspects["id"]) <= set(assignment["id"][is_learnt])
    changed = np.flatnonzero(is_changed & is_learnt)
    assert np.isin(suspects["ticket_id"][: len(changed)], changed).mean() >= 0.9
    page, reasons = (
        Path("reports/report.html").read_text(),
        project.table("reports/details/reasons.csv"),
    )
    assert "Suspect training labels" in page
    assert "Reasons for the worst mistakes" in page
    assert reasons["reasons"][0].split()[0] in CUES.values()


MOVED = {
    "months": ("table", lambda: loans(80, 1).eval("age = age * 12"), "of 'age' are above"),
    "thousands": ("table", lambda: loans(80, 1).eval("rate = rate / 1000"), "of 'rate' are below"),
    "blanks": ("table", lambda: loans(80, 1).assign(rate=None), "100% of 'rate' are blank"),
    "towns": ("table", lambda: loans(80, 1).assign(town="H"), "of 'town' are new categories"),
    "longer": ("text", lambda: tickets(40, 1, words=60), "of the inputs have over"),
    "german": (
        "text",
        lambda: tickets(40, 1).assign(
            Body=lambda t: "Meine Lieferung ist leider nicht gekommen " + t["ticket_id"]
        ),
        "another language, mostly 'de'",
    ),
}


@pytest.mark.parametrize("case", MOVED)
def test_moved_data_is_named_in_the_last_line(saved, capsys, case):
    name, make, named = MOVED[case]
    folder = saved(name)
    make().to_csv("moved.csv", index=False)
    (loans(300, 2) if name == "table" else tickets(300, 2)).to_csv("alike.csv", index=False)
    for command, stream in (("predict", "err"), ("score", "out")):
        capsys.readouterr()
        main([command, folder, "alike.csv"])
        assert "differs" not in "".join(capsys.readouterr())
        main([command, folder, "moved.csv"])
        assert named in getattr(capsys.readouterr(), stream).strip().splitlines()[-1]


def test_the_summary_of_the_training_data_holds_no_example(saved):
    usual = json.loads(Path(saved("text"), "normaliser.json").read_text())["usual"]
    assert usual.keys() == {"length", "language"}
    assert not set(json.dumps(usual).replace('"', " ").split()) & set(FILLER)
