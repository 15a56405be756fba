"""Texts with a file each, and texts made of several columns."""

import json
from pathlib import Path

import pandas as pd
import pytest

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from tests.projects import STAGES
from tests.source_files import table

OFFLINE = {"tasks.text.normalise.vectors": "none", "model": "bag", "epochs": 8, "lr": 0.02}
BEST = "models/current/best"


def documents(folder="", count=30, start=0):
    return {
        f"{folder}{label}/{number}.txt": f"Film {number}, again,\r\n\r\nwas {word}.\n"
        for label, word in (("pos", "lovely"), ("neg", "awful"))
        for number in range(start, start + count)
    }


def test_each_file_is_one_text_and_its_folder_the_class(ingest):
    files = documents("train/") | documents("test/", 5, 100) | {"README.txt": "About films"}
    files |= {"train/pos/utf16": "Très bien".encode("utf-16"), "train/unsup/1.txt": "A film"}
    ingested = ingest("text", files | {"train/neg/empty.txt": " \n"}, max_bad_share=0.1)
    texts = dict(zip(ingested.ids, ingested.examples["text"], strict=True))
    assert texts["train/pos/0.txt"] == "Film 0, again, was lovely."
    assert texts["train/pos/utf16"] == "Très bien"
    assert ingested.labels == {"pos": 36, "neg": 35}
    assert set(ingested.skipped) == {"README.txt", "train/unsup/1.txt", "train/neg/empty.txt"}
    assert set(ingested.splits()["test"]) == set(documents("test/", 5, 100))


def test_tables_named_txt_in_folders_are_still_tables(ingest):
    ingested = ingest("text", {"train/a.txt": table(20), "test/a.txt": table(10, start=20)})
    assert len(ingested.ids) == 30


def test_a_patients_documents_stay_in_one_split(ingest):
    files = {f"{'ab'[n % 2]}/patient{n // 4}_{n}.txt": f"Note {n}" for n in range(120)}
    splits = ingest("text", files).assignment()["split"]
    assert splits.groupby(splits.index.str.extract(r"patient(\d+)")[0].values).nunique().max() == 1


def test_documents_are_predicted_and_scored_whole(ingest, project, capsys):
    ingest("text", documents(count=60))
    project.set(OFFLINE).run(*STAGES[1:])
    for name, text in (new := documents("new/", 3, 500)).items():
        project.write(name, text)
    project.write("new/README.txt", "About this data")
    model = stagework.load(BEST)
    answers = model.predict("new")
    assert len(answers) == len(new)
    assert (answers["label"] == answers["id"].str[:3]).all()
    assert len(model.predict("new/pos/500.txt")) == 1
    assert len(model.predict("new/pos/500.txt", documents=False)) == 3
    capsys.readouterr()
    main(["score", BEST, "new", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["measures"]["accuracy"] == 1
    for unlabelled in ("new/pos", "new/pos/500.txt"):
        with pytest.raises(SystemExit):
            main(["score", BEST, unlabelled])
        assert "a subfolder for each class" in capsys.readouterr().err


def test_several_columns_are_joined_and_a_blank_one_drops_no_row(ingest, project):
    words = ["lovely", "awful"] * 60
    rows = pd.DataFrame({"body": [f"film {n}" for n in range(120)], "title": words, "label": words})
    rows.loc[:39, "body"], rows.loc[:39, "title"] = rows["body"] + " " + rows["title"], None
    ingested = ingest("text", {"a.csv": rows.to_csv(index=False)}, text=["title", "body"])
    assert list(ingested.examples["text"])[39:41] == ["film 39 awful", "lovely film 40"]
    assert len(ingested.ids) == 120

    project.set(OFFLINE).run(*STAGES[1:])
    model = stagework.load(BEST)
    for given in ("data/raw/mine/a.csv", rows, list(ingested.examples["text"])):
        assert model.predict(given)["label"].tolist() == words
    Path("short.csv").write_text("body\nlovely\n")
    with pytest.raises(StageworkError, match="title"):
        model.predict("short.csv")
