"""`predict --format label-studio`, and images inside a Parquet file."""

import json
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

import stagework
from stagework.cli.main import main
from stagework.core import paths
from tests.projects import SMALL, STAGES
from tests.source_files import picture, zipped

TEXTS = ["good fine", "bad awful", "good bad", "awful", "fine thing"]


def tasks_of(given, *options):
    command = ["predict", str(paths.BEST_MODEL), given, "--format", "label-studio"]
    main([*command, "-o", "tasks.json", *options])
    return json.loads(Path("tasks.json").read_text())


@pytest.mark.parametrize("labels", [("yes", "no"), ("a|b", "b|c"), ("4.5", "1.25")])
def test_texts_come_least_confident_first_and_can_be_learnt_from(ingest, labels):
    kind = {"yes": "class", "a|b": "multilabel", "4.5": "number"}[labels[0]]
    rows = "".join(f"{TEXTS[n % 2]} w{n},{labels[n % 2]}\n" for n in range(60))
    project = ingest("text", {"a.csv": "text,label\n" + rows}, label_kind=kind).project
    project.set({"model": "linear", "tasks.text.normalise.vectors": "none"}).run(*STAGES[1:-1])
    project.write("new.csv", "ticket_id,text\n7,\n" + "".join(f"8,{text}\n" for text in TEXTS))
    tasks = tasks_of("new.csv", "--question", "mood")
    assert tasks_of("new.csv", "--question", "mood") == tasks
    assert not Path("tasks.json.bak").exists()
    texts = [task["data"]["text"] for task in tasks]
    assert (sorted(texts), tasks[0]["data"]["ticket_id"]) == (sorted(TEXTS), "8")
    expected = stagework.load(paths.BEST_MODEL).predict(texts)
    scores = [task["predictions"][0]["score"] for task in tasks]
    assert scores == sorted(scores)
    if kind != "number":
        shares = expected.filter(like="p_").to_numpy()
        assert scores == pytest.approx((0.5 + abs(shares - 0.5)).min(1), abs=1e-5)

    # A person accepts each pre-annotation.
    accepted = [
        {
            "id": n,
            "data": task["data"],
            "annotations": [{"completed_by": 1} | task["predictions"][0]],
        }
        for n, task in enumerate(tasks)
    ]
    read = ingest("text", {"a.json": json.dumps(accepted)}, label="mood", label_kind=kind)
    answers = expected[{"class": "label", "multilabel": "labels", "number": "value"}[kind]]
    if kind == "number":
        assert list(map(float, read.examples["label"])) == pytest.approx(list(answers), abs=1e-5)
    else:
        assert list(read.examples["label"]) == list(answers)


def test_images_are_local_files_or_lie_in_a_parquet_file(prepared, capsys):
    project = prepared("images")
    project.set(SMALL["images"] | {"epochs": 1}).run("train", "blend")
    files = {f"new/a é&{n}.png": picture(n) for n in range(3)}
    for name, content in files.items():
        project.write(name, content)
    addresses = [task["data"]["image"] for task in tasks_of("new")]
    assert {unquote(a.removeprefix("/data/local-files/?d=")) for a in addresses} == files.keys()
    assert not set("".join(addresses)) & set(" &é")
    project.write("new.zip", zipped(files))
    with pytest.raises(SystemExit):
        tasks_of("new.zip")
    assert "Unpack them" in capsys.readouterr().err

    inside = [{"bytes": content, "path": None} for content in files.values()]
    pd.DataFrame({"image": inside}).to_parquet("new.parquet")
    model = stagework.load(paths.BEST_MODEL)
    answers = model.predict("new.parquet")
    assert answers["id"].tolist() == [f"new.parquet:{n}" for n in (1, 2, 3)]
    pd.testing.assert_frame_equal(answers.filter(like="p_"), model.predict("new").filter(like="p_"))
