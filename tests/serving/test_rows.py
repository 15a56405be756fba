"""One reader for every way in, and one row out for each row in."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from stagework.serving.loading import load_model
from stagework.serving.networks import Member, open_network
from stagework.supervised.new_inputs import NewInputs
from tests.projects import STAGES
from tests.serving.models import CUES, loans, patched, tickets

NEW = pd.DataFrame(
    {
        "text": ["lovely", "lovely", "broken"],  # a decoy: the model was trained on Body
        "note": ["  two  spaces", "=1+1", None],
        "Body": ["@shop my item is broken", None, "=SUM(1) lovely shop"],
        "ticket_id": ["007", "008", "009"],
    },
    index=["c", "a", "a"],
)
LABELS = ["-ve", None, "+ve"]


def labels_of(table):
    return [label if isinstance(label, str) and label else None for label in table["label"]]


def printed(capsys, *words):
    capsys.readouterr()
    main(["predict", *map(str, words)])
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def as_file(name, write):
    write(name)
    return name


WAYS = {
    "frame": lambda: NEW,
    "nullable": lambda: NEW.convert_dtypes(),
    "records": lambda: NEW.to_dict("records"),
    "generator": lambda: iter(NEW.to_dict("records")),
    "columns": lambda: NEW.to_dict("list"),
    "csv": lambda: as_file("new.csv", NEW.to_csv),
    "parquet": lambda: as_file("new.parquet", NEW.to_parquet),
    "xlsx": lambda: as_file("new.xlsx", NEW.replace({"=SUM": "SUM"}, regex=True).to_excel),
    "jsonl": lambda: as_file("new.jsonl", lambda n: NEW.to_json(n, orient="records", lines=True)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_finds_the_trained_column_and_keeps_each_row(saved, way):
    table = stagework.load(saved("text")).predict(WAYS[way](), keep="note")
    assert labels_of(table) == LABELS
    assert table["ticket_id"].tolist() == ["007", "008", "009"]
    assert table["note"].iloc[0] == "  two  spaces"
    assert table["error"].tolist() == ["", "a text is empty", ""]
    assert table.filter(like="p_").isna().all(axis=1).tolist() == [False, True, False]
    assert table.index.tolist() == (["c", "a", "a"] if way in ("frame", "nullable") else [0, 1, 2])


def test_lists_take_blanks_and_numbers(saved):
    model = stagework.load(saved("text"))
    table = model.predict(["so broken", None, pd.NA, float("nan"), 12, " "])
    assert table["error"].ne("").tolist() == [False, True, True, True, False, True]
    assert model.predict(NEW["Body"]).index.tolist() == ["c", "a", "a"]
    assert labels_of(model.predict({"Body": "lovely"})) == ["+ve"]
    for nothing in ([None], [], NEW[:0]):
        answers = model.predict(nothing, confidence=True)
        assert len(answers) == len(nothing)
        assert {"label", "confidence", "p_-ve", "error"} <= set(answers)
    table = model.predict([{"Body": "a", "order_id": 2**60 + 1}, {"Bdoy": "a"}])
    assert (table["order_id"][0], table["error"][1]) == (2**60 + 1, "a text is empty")
    with pytest.raises(StageworkError, match="put it in a list"):
        model.predict("one text")
    with pytest.raises(StageworkError, match="to_csv"):
        model.predict(["one text"], output="answers.csv")


def test_a_missing_column_is_named_and_never_replaced(saved):
    folder, renamed = saved("text"), tickets(30, 1).rename(columns={"Body": "text"})
    renamed.to_csv("renamed.csv")
    model = stagework.load(folder)
    for inputs in (renamed, renamed.to_dict("records"), renamed.to_dict("list"), "renamed.csv"):
        with pytest.raises(StageworkError, match="there is no column 'Body'"):
            model.predict(inputs)
        assert labels_of(model.predict(inputs, text="text")) == renamed["label"].tolist()
    with pytest.raises(StageworkError, match="no column 'note' to keep"):
        model.predict(tickets(2), keep=["note"])
    with pytest.raises(SystemExit):
        main(["score", folder, "renamed.csv"])
    main(["score", folder, "renamed.csv", "-S", "text=text"])


def test_a_model_without_names_takes_the_usual_one_aloud_or_else_the_position(project, capsys):
    project.write("data/raw/rows.csv", tickets(200).to_csv(index=False, header=False))
    settings = {"ingest": {"text": "#2", "label": "#3"}, "normalise": {"vectors": "none"}}
    project.set({f"tasks.text.{section}": values for section, values in settings.items()})
    chosen = {"task": "text", "data": "data/raw/rows.csv", "encoder": "none", "model": "linear"}
    project.set(chosen).run(*STAGES[:-1])
    model, new = stagework.load("models/current/best"), tickets(4, 1)
    new.to_csv("plain.csv", index=False, header=False)
    new[["Body", "ticket_id"]].to_csv("named.csv", index=False)
    for inputs in ("plain.csv", pd.read_csv("plain.csv", header=None), "named.csv", new):
        capsys.readouterr()
        assert labels_of(model.predict(inputs)) == new["label"].tolist()
    assert "The column 'Body' is read as the text" in capsys.readouterr().out
    with pytest.raises(StageworkError, match="the text column cannot be told"):
        model.predict(new.rename(columns={"Body": "Other"}))


def test_the_inputs_own_id_and_label_stay_apart_from_the_answer(saved):
    new = tickets(3, 1).rename(columns={"ticket_id": "id"}).assign(id=[7, 8, 9], label="theirs")
    new.to_json("new.jsonl", orient="records", lines=True)
    table = stagework.load(saved("text")).predict("new.jsonl", keep=["label"])
    assert table["id"].tolist() == [7, 8, 9]
    assert set(table["input_label"]) == {"theirs"}
    assert set(table["label"]) <= set(CUES)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        (
            "a.txt",
            "Body, text\nbroken, sadly\n\nlovely\n\n",
            ["Body, text", "broken, sadly", "", "lovely"],
        ),
        ("a.txt", "Body\nbroken\n", ["Body", "broken"]),
        ("a.csv", 'Body\nbroken\n\nlovely\n""\n\n', ["broken", "", "lovely", ""]),
        ("a.csv", "n,Body\n1,broken\n\n,\n2,a,b\n3,lovely\n,\n", ["broken", "", "", "lovely"]),
        ("a.jsonl", '{"Body": "a"}\n{}\n{"Body": [1]}\n{broken\n', ["a", "", "", ""]),
    ],
)
def test_each_line_gets_its_row(saved, name, content, texts):
    Path(name).write_text(content)
    table = stagework.load(saved("text")).predict(name)
    assert table["text"].tolist() == texts
    assert table["error"].eq("").tolist() == list(map(bool, texts))


def test_each_format_holds_exact_labels_and_no_formula(saved, capsys):
    folder, new = saved("text"), as_file("new.parquet", NEW.to_parquet)
    for ending in ("csv", "parquet", "jsonl", "xlsx") * 2:
        main(["predict", folder, new, "--keep", "note", "-o", f"out/answers.{ending}"])
    assert len(list(Path("out").iterdir())) == 4  # each replaced its earlier self
    assert "1 of 3 rows have no answer" in capsys.readouterr().err
    records = [json.loads(line) for line in Path("out/answers.jsonl").read_text().splitlines()]
    tables = {
        "csv": pd.read_csv("out/answers.csv", dtype=str),
        "parquet": pd.read_parquet("out/answers.parquet"),
        "jsonl": pd.DataFrame(records),
        "xlsx": pd.read_excel("out/answers.xlsx", dtype=str),
    }
    for ending, table in tables.items():
        assert labels_of(table) == LABELS
        assert table["ticket_id"].tolist() == ["007", "008", "009"]
        assert table["note"][1] == "'" * (ending == "csv") + "=1+1"
        assert float(table["p_-ve"][0]) == pytest.approx(records[0]["p_-ve"])
    assert records[1]["p_-ve"] is None
    sheet = openpyxl.load_workbook("out/answers.xlsx").active
    assert "f" not in {cell.data_type for row in sheet for cell in row}

    rows = printed(capsys, folder, new)
    assert [row["text"] for row in rows] == [NEW["Body"]["c"], "", "'=SUM(1) lovely shop"]
    assert [row["label"] for row in rows] == ["-ve", "", "+ve"]
    with pytest.raises(SystemExit):
        main(["predict", folder, new, "-o", "answers.json"])
    assert "must end in .csv" in capsys.readouterr().err


def test_an_input_without_any_answer_fails_and_keeps_the_earlier_table(saved, capsys):
    folder = saved("text")
    main(["predict", folder, as_file("new.csv", NEW.to_csv), "-o", "out.csv"])
    earlier = Path("out.csv").read_bytes()
    with pytest.raises(SystemExit):
        main(["predict", folder, as_file("new.csv", NEW[1:2].to_csv), "-o", "out.csv"])
    assert "new.csv:2: a text is empty" in capsys.readouterr().err
    assert Path("out.csv").read_bytes() == earlier


def test_a_tables_faulty_rows_stay_in_their_places(saved, monkeypatch):
    monkeypatch.setattr("stagework.supervised.table.predictor.block_rows", lambda photos: 2)
    model, new = stagework.load(saved("table")), loans(6, 1).astype(object).set_axis(list("uvwxyz"))
    new.loc["u", "debt"], new.loc["v", "rate"], new.loc["x"], new.loc["y", "age"] = (
        "?!",
        "x",
        None,
        pd.NA,
    )
    table = model.predict(new[new.columns[::-1]])
    assert table.index.equals(new.index)
    assert table["error"].ne("").tolist() == [True, True, False, True, False, False]
    assert "in the column 'debt', '?!' is no number" in table["error"]["u"]
    assert table["label"][list("wyz")].tolist() == new["label"][list("wyz")].tolist()
    with pytest.raises(StageworkError, match="finds its columns by name"):
        model.predict(new.to_numpy())


def test_a_table_that_is_spelt_differently_is_never_misread(project):
    old = loans(200).assign(flag=np.arange(200) % 2)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(old["age"] * 3, "D"))
    old["born"] = days.dt.strftime("%d/%m/%Y")
    project.write("data/raw/rows.csv", old.to_csv(index=False, sep=";", decimal=","))
    chosen = {"task": "table", "data": "data/raw/rows.csv", "encoder": "none", "model": "linear"}
    project.set(chosen | {"tasks.table.ingest.columns": {"debt": "number"}}).run(*STAGES[:-1])
    model = stagework.load("models/current/best")

    old.assign(flag=old["flag"] == 1, debt=old["debt"] + 0.001 * old["flag"]).to_csv("points.csv")
    assert np.allclose(model.predict("points.csv")["p_bad"], model.predict(old)["p_bad"], atol=1e-3)
    with pytest.raises(StageworkError, match=r"'born' has dates such as .* the day comes first"):
        model.predict(old.assign(born=days.dt.strftime("%m/%d/%Y")))
    with pytest.raises(StageworkError, match="more than one column 'debt'"):
        model.predict(old[[*old, "debt"]])
    Path("cut.csv").write_text(old[:1].to_csv(index=False) + "30,Hove")
    assert model.predict("cut.csv")["error"].tolist() == ["", "the row has only 2 of the 7 cells"]


def test_photos_come_as_files_arrays_images_or_a_table(saved):
    model, (pixels, labels, _) = stagework.load(saved("photos")), patched(3, 1)
    Image.fromarray(pixels[0]).save("a.png")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:90])
    given = ["a.png", "cut.png", pixels[1], None, Image.fromarray(pixels[2]), "gone.png", "a.png"]
    expected = [labels[0], None, labels[1], None, labels[2], None, labels[0]]
    for inputs in (given, {"photo_id": list("abcdefg"), "file": given}):
        table = model.predict(inputs)
        assert labels_of(table) == expected
        assert table["error"].ne("").tolist() == [label is None for label in expected]
    assert table["photo_id"].tolist() == list("abcdefg")
    assert labels_of(model.predict(pixels[1])) == [labels[1]]
    Path("list.csv").write_text("shelf,path\n007,a\n008,gone.png\n")
    table = model.predict("list.csv", keep="shelf")
    assert (table["shelf"].tolist(), labels_of(table)) == (["007", "008"], [labels[0], None])


@pytest.mark.parametrize("name", ["tags", "cost"])
def test_a_model_without_a_network_answers_as_in_torch_without_importing_it(saved, name):
    folder, new = saved(name), tickets(50, 1) if name == "tags" else loans(50, 1)
    loaded = load_model(Path(folder))
    examples = loaded.predictor.examples(next(loaded.predictor.blocks(NewInputs(new, {}))))
    expected = open_network([Member(Path(folder), torch.device("cpu"), False)])
    for column, values in loaded.network.predictions(examples).columns.items():
        assert np.allclose(values, expected.predictions(examples)[column], rtol=1e-5, atol=1e-6)

    new.to_csv("new.csv")
    script = "import sys; sys.modules['torch'] = None; from stagework.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "predict", folder, "new.csv"],
        capture_output=True,
        check=True,
    )
    assert len(done.stdout.splitlines()) == 51
