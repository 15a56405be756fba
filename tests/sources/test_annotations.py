"""The exports of annotation tools, and the ways in which any table may hold its labels."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

import stagework
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.project.infer_task import infer_task
from stagework.sources.files import open_source
from stagework.store.other_cells import OTHER_CELLS, unpack
from tests.projects import STAGES
from tests.source_files import picture, table

NAMES = ["billing", "login, again", "c#"]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(records):
    return pd.DataFrame(records, dtype=object).to_csv(index=False)


def by_text(read):
    return dict(zip(read.examples["text"], read.examples["label"], strict=True))


def inferred_task(read):
    return infer_task(open_source(read.project.root / "data/raw/mine"))


def label_studio(form, answers):
    """`answers` has each text's annotations: a list of choices, a rating, or None if cancelled."""
    tasks, rows = [], []
    for number, (text, given) in enumerate(answers.items()):
        tasks.append({"id": number, "data": {"text": text, "label": "old"}, "annotations": []})
        row = {"text": text, "id": number, "annotator": None, "annotation_id": None}
        rows += [row] * (not any(given))
        for person, answer in enumerate(given, 1):
            value = {"rating" if isinstance(answer, int) else "choices": answer}
            results = [{"from_name": "about", "value": value}] if answer else []
            tasks[-1]["annotations"].append(
                {"id": 7, "completed_by": person, "result": results, "was_cancelled": not answer}
            )
            cell = [value] if "rating" in value else answer[0] if len(answer or ()) == 1 else value
            cell = cell if form == "min" or isinstance(cell, str) else json.dumps(cell)
            when = {"created_at": f"2026-01-{number + 1:02}T10:00:00Z", "lead_time": number / 7}
            done = {"about": cell, "annotator": person, "annotation_id": 7, **when}
            rows += [row | done] * bool(answer)
    if form == "csv":
        return {"project.csv": as_csv(rows)}
    return {"project.json": json.dumps(rows if form == "min" else tasks, indent=2)}


@pytest.mark.parametrize("form", ["csv", "min", "json"])
def test_label_studio(ingest, form):
    plain = {f"text {n}": [[NAMES[n % 3]]] for n in range(12)}
    votes = {"most": [["c#"], ["billing"], ["c#"]], "tie": [["c#"], ["billing"]]}
    read = ingest("text", label_studio(form, {"open": [], "cancelled": [None], **plain, **votes}))
    assert by_text(read) == {text: plain[text][0][0] for text in plain} | {"most": "c#"}
    assert (read.examples.meta["label_kind"], inferred_task(read)) == ("class", "text")
    assert read.examples.meta["agreement"] == pytest.approx({"share": 1 / 6, "examples": 2})
    reasons = [why for _, _, why in read.entries]
    assert (sum("tied" in why for why in reasons), sum("cancel" in why for why in reasons)) == (
        2,
        2,
    )
    assert {name for cells in read.examples[OTHER_CELLS] for name, _ in unpack(cells)} == {"id"}

    several = {"two": [NAMES[:2]], "most": [NAMES[::2], NAMES, ["billing"]]}
    found = by_text(ingest("text", label_studio(form, plain | several)))
    assert [found[text] for text in ("two", "most")] == ["billing|login, again", "billing|c#"]
    ratings = label_studio(form, {f"text {n}": [n % 5 + 1] for n in range(10)})
    assert ingest("text", ratings).labels == dict.fromkeys("12345", 2)
    assert ingest("text", ratings, label_kind="number").examples.meta["label_kind"] == "number"


def test_the_agreement_stands_beside_the_score_and_a_task_gets_one_prediction(ingest, capsys):
    answers = {f"{NAMES[n % 2]} {n}": [[NAMES[n % 2]]] * 2 + [[NAMES[0]]] for n in range(28)}
    project = ingest("text", label_studio("json", answers)).project
    project.set({"encoder": "none", "model": "linear", "tasks.text.normalise.vectors": "none"})
    project.run(*STAGES[1:])
    said = "Two annotators gave the same answer 67% of the time, on the 28 examples"
    assert said in capsys.readouterr().out
    assert said in (project.root / "reports/report.html").read_text()
    predicted = stagework.load("models/current/best").predict("data/raw/mine/project.json")
    assert list(predicted["label"]) == [given[0][0] for given in answers.values()]


def test_label_studios_addresses_find_the_images(ingest):
    addresses = [
        "/data/upload/3/0a1b2c3d-my%20{}.png",
        "/data/local-files/?d=disk/photos/my%20{}.png",
    ]
    rows = [
        {"id": n, "annotation_id": n, "annotator": 1, "choice": "ab"[n < 3]}
        | {"image": addresses[n % 2].format(n)}
        for n in range(6)
    ]
    photos = {f"photos/my {n}.png": picture(n) for n in range(6)}
    read = ingest("images", {"project.csv": as_csv(rows), **photos})
    assert (read.ids, list(read.examples["label"])) == (list(photos), list("bbbaaa"))


def test_doccano_has_a_file_for_each_annotator(ingest):
    def export(labels):
        return [
            {"id": n, "text": f"text {n}", "label": own, "Comments": []}
            for n, own in enumerate(labels)
        ]

    first, second = (
        export([["a", "b"], ["a"], [], [], ["b"]]),
        export([[], ["a"], ["b"], [], ["a"]]),
    )
    expected = {"text 0": "a|b", "text 1": "a", "text 2": "b"}
    read = ingest("text", {"ann.jsonl": lines(first), "bob.jsonl": lines(second)})
    assert (by_text(read), inferred_task(read)) == (expected, "text")
    joined = [[row | {"label": "#".join(row["label"])} for row in rows] for rows in (first, second)]
    assert (
        by_text(ingest("text", {"ann.csv": as_csv(joined[0]), "bob.csv": as_csv(joined[1])}))
        == expected
    )


def test_a_table_that_only_has_doccanos_columns_keeps_its_labels(ingest):
    cells = ["a", "c#", "a|c#", "b|a", "b"]
    rows = (
        {"id": n, "text": f"text {n}", "label": cell, "Comments": ""}
        for n, cell in enumerate(cells)
    )
    read = ingest("text", {"a.csv": as_csv(rows)})
    assert list(read.examples["label"]) == ["a", "c#", "a|c#", "a|b", "b"]


def test_of_prodigys_answers_only_accept_is_true(ingest):
    def task(number, answer, **more):
        return {"text": f"text {number}", "_input_hash": number, "answer": answer, **more}

    asked = [(0, "accept", "a"), (0, "reject", "b"), (1, "accept", "b"), (2, "ignore", "a")]
    read = ingest("text", {"a.jsonl": lines(task(n, how, label=name) for n, how, name in asked)})
    assert by_text(read) == {"text 0": "a", "text 1": "b"}
    assert read.skipped["a.jsonl:2"] == "its answer is 'reject'"
    chosen = [
        (0, "accept", ["a", "b"]),
        (1, "accept", []),
        (2, "reject", ["a"]),
        (3, "accept", ["b"]),
    ]
    tasks = (task(n, how, accept=names, options=[{"id": "a"}]) for n, how, names in chosen)
    assert by_text(ingest("text", {"a.jsonl": lines(tasks)})) == {
        "text 0": "a|b",
        "text 1": "",
        "text 3": "b",
    }


def as_parquet(records, features=None):
    rows = pyarrow.Table.from_pylist(records)
    declared = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    parquet.write_table(rows.replace_schema_metadata(declared), content := io.BytesIO())
    return content.getvalue()


def test_spacys_cats_and_nested_fields(ingest):
    rows = [
        {
            "doc": {"body": f"text {n}"},
            "cats": {"a": n % 2, "b": n // 2 * 1.0},
            "by": {"tag": "xy"[n % 2]},
        }
        for n in range(4)
    ]
    read = ingest("text", {"a.jsonl": lines(rows)}, text="doc.body")
    assert list(read.examples["label"]) == ["", "a", "b", "a|b"]
    for files in ({"a.jsonl": lines(rows)}, {"a.parquet": as_parquet(rows)}):
        found = by_text(ingest("text", files, text="doc.body", label="by.tag"))
        assert found == {f"text {n}": "xy"[n % 2] for n in range(4)}


def test_hugging_faces_names_and_images(ingest):
    classes = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    rows = [{"text": f"text {n}", "labels": [0, 1][: n % 3]} for n in range(3)]
    files = {"a.parquet": as_parquet(rows, {"labels": {"_type": "List", "feature": classes}})}
    assert list(ingest("text", files).examples["label"]) == ["", "cat", "cat|dog"]

    def split(start, labels):
        images = ({"bytes": picture(start + n, "JPEG"), "path": "same.jpg"} for n in range(9))
        rows = [{"image": image, "label": n} for image, n in zip(images, labels, strict=False)]
        return as_parquet(rows, {"image": {"_type": "Image"}, "label": classes})

    read = ingest(
        "images", {"train-0.parquet": split(0, [0, 1] * 4), "test-0.parquet": split(9, [1, 0])}
    )
    assert (list(read.examples["label"]), inferred_task(read)) == (
        ["dog", "cat", *["cat", "dog"] * 4],
        "images",
    )
    assert len(set(read.examples["fingerprint"])) == 10
    assert read.splits()["test"] == read.ids[:2]


@pytest.mark.parametrize(
    "files",
    [
        {
            "metadata.jsonl": lines(
                {"file_name": f"{n}.png", "label": "ab"[n < 2]} for n in range(4)
            )
        },
        {
            "a.json": json.dumps(
                [{"image": f"{n}.png", "annotations": ["ab"[n < 2]]} for n in range(4)]
            )
        },
        {
            "a.csv": as_csv(
                {"id": 3 - n, "shot": f"{n}.png", "label": "ab"[n < 2]} for n in range(4)
            )
        },
    ],
    ids=["metadata", "Create ML", "an id that would name a file too"],
)
def test_the_path_column_is_the_one_that_names_the_files(ingest, files):
    read = ingest("images", files | {f"{n}.png": picture(n) for n in range(4)})
    assert dict(zip(read.ids, read.examples["label"], strict=True)) == {
        f"{n}.png": "ab"[n < 2] for n in range(4)
    }


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("before,after,label", "{n}.png,1{n}.png,{label}", "'before' and 'after' both name files"),
        (
            "path,age,edema,mass",
            "{n}.png,4{n},1,1",
            "the column 'age', or the 0/1 columns edema, mass",
        ),
        ("path,age,price", "{n}.png,4{n},9{n}", "cannot be told"),
    ],
)
def test_neither_paths_nor_labels_are_guessed_among_several(ingest, header, row, cause):
    photos = {f"{n}.png": picture(n) for n in (*range(6), *range(10, 16))}
    with pytest.raises(StageworkError, match=cause):
        ingest("images", {"a.csv": table(6, 0, header, row), **photos})


def labelled(cells, column="label"):
    return {"a.csv": as_csv({"text": f"text {n}", column: cell} for n, cell in enumerate(cells))}


@pytest.mark.parametrize("separator", ["#", "\n", "\r\n", " "])
def test_any_usual_separator(ingest, separator):
    cells = ["a", "b", "c", "a|b", "b|c", "a|b|c"]
    read = ingest("text", labelled([cell.replace("|", separator) for cell in cells], "labels"))
    assert list(read.examples["label"]) == cells


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["good", "bad", "very good", "very bad"], None),
        (["c", "c#", "f#", "team#1", "team#2", "squad#1", "squad#2"], None),
        (["very\nbad", "very bad", "good"], ["very bad", "very bad", "good"]),
        (['["a"]', "['b']", '["a, b"]'], ["a", "b", "a, b"]),
        (["Late.", "late", "etc."], ["late", "late", "etc."]),
    ],
)
def test_what_is_one_class(ingest, cells, classes):
    read = ingest("text", labelled(cells, "labels"))
    assert (read.examples.meta["label_kind"], list(read.examples["label"])) == (
        "class",
        classes or cells,
    )


def test_several_labels_may_have_a_row_or_a_folder_each(ingest):
    rows = "text,label\none,a\ntwo,b\none,b\nthree,a\n"
    read = ingest("text", {"a.csv": rows}, label_kind="multilabel")
    assert (by_text(read), list(read.skipped)) == (
        {"one": "a|b", "two": "b", "three": "a"},
        ["a.csv:4"],
    )
    photos = {"a/0.png": 0, "a/1.png": 1, "b/0.png": 2, "b/copy.png": 1, "no_label/3.png": 3}
    read = ingest(
        "images", {name: picture(seed) for name, seed in photos.items()}, label_kind="multilabel"
    )
    assert (list(read.examples["label"]), list(read.skipped)) == (
        ["a", "a|b", "b", ""],
        ["b/copy.png"],
    )


def test_minus_one_can_mean_yes_or_no_and_two_numbers_are_refused(ingest):
    files = {"a.csv": "text,a,b\none,1,-1.0\ntwo,-1,\nthree,1,1\nfour,0,1\n"}
    for meaning, labels in (("yes", ["a|b", "a"]), ("no", ["a", ""])):
        read = ingest("text", files, label=["a", "b"], uncertain=meaning)
        assert list(read.examples["label"]) == [*labels, "a|b", "b"]
    with pytest.raises(StageworkError, match="uncertain to yes, no or unknown"):
        ingest("text", files, label=["a", "b"])
    with pytest.raises(StageworkError, match="predicts only one"):
        ingest("text", {"a.csv": table(6, 0, "text,a,b", "text {n},{n}.5,2.{n}")}, label=["a", "b"])


@pytest.mark.parametrize("model", ["linear", "trees", "tabm"])
def test_an_unknown_label_counts_in_no_loss_or_measure(ingest, model):
    """Most true examples of `a` are in doubt, so a model that took those for no would say no."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 400)).round(4)
    x, y = x + np.sign(x), y + np.sign(y)
    a = np.where((x > 0) & (rng.random(400) < 0.75), -1, x > 0)
    rows = pd.DataFrame({"x": x, "y": y, "a": a, "b": 1 * (y > 0)})
    rows["side"], rows["x"] = np.where(x > 0, "east", "west"), rng.normal(size=400).round(4)
    rows.loc[::10, "side"] = "unsure"  # a column that tells the label exactly is refused
    read = ingest(
        "table", {"a.csv": rows.to_csv(index=False)}, label=["a", "b"], uncertain="unknown"
    )
    assert len(read.ids) == 400
    project = read.project.set({"model": model, "lr": 0.01, "epochs": 15}).run(*STAGES[1:])
    assert project.metrics()["exact_match"] > 0.85  # taking -1 for no would give 0.6
    assert set(project.table(paths.DETAILS / "suspect_labels.csv")["side"]) <= {"unsure"}
    answer = stagework.load(paths.BEST_MODEL).predict([{"x": 0, "side": "east", "y": -2}])
    assert answer["p_a"][0] > 0.8


def test_a_persons_last_answer_counts_and_numbers_are_averaged(ingest):
    first = label_studio("json", {f"text {n}": [[NAMES[n % 2]]] for n in range(6)})["project.json"]
    later = first.replace(NAMES[0], NAMES[2], 1)
    assert ingest("text", {"1.json": first, "2.json": later}).examples["label"][0] == NAMES[2]
    rated = label_studio("json", {f"text {n}": [n + 1, n + 2] for n in range(4)})
    labels = ingest("text", rated, label_kind="number").examples["label"]
    assert list(map(float, labels)) == [1.5, 2.5, 3.5, 4.5]


def test_prodigys_multiple_choice_keeps_the_texts_with_no_label(ingest):
    row = {"answer": "accept", "config": {"choiceStyle": "multiple"}}
    rows = (
        row | {"_input_hash": n, "text": f"t {n}", "accept": NAMES[n % 4 :][:1]} for n in range(8)
    )
    assert ingest("text", {"a.jsonl": lines(rows)}).labels[""] == 2


def test_label_studios_open_tasks_and_renamed_uploads_lose_nothing(ingest):
    row = {"annotation_id": 1, "annotator": 1}
    address = "/data/upload/1/0a1b2c3d-my_photo_{}.png"
    rows = [row | {"id": n, "image": address.format(n), "choice": NAMES[n % 2]} for n in range(6)]
    files = {f"my photo ({n}).png": picture(n) for n in range(12)}
    assert len(ingest("images", files | {"a.json": json.dumps(rows)}).ids) == 6
    doubled = [own | {"label": "old", "category": own["choice"]} for own in rows]
    with pytest.raises(StageworkError, match="cannot be told"):
        ingest("images", files | {"a.json": json.dumps(doubled)})
