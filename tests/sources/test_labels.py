"""Reading several labels and numbers, however they were saved."""

import json
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.sources.labels.column import guess_kind
from stagework.store.hdf5 import read_table
from stagework.store.labels import joined_labels, separate_labels
from stagework.store.other_cells import cells_named

KEY = "tasks.text.ingest"


def ingest(project, kind, files, **settings):
    for name, content in files.items():
        project.write(f"data/raw/mine/{name}", content)
    own = {f"{KEY}.{key}": value for key, value in {"label_kind": kind, **settings}.items()}
    project.set({"task": "text", "data": "data/raw/mine", **own}).run("ingest")
    return list(read_table(paths.EXAMPLES)["label"])


def csv_of(cells):
    rows = [(f"text {number}", cell) for number, cell in enumerate(cells)]
    return pd.DataFrame(rows, columns=["text", "label"]).to_csv(index=False)


def jsonl_of(values):
    return "".join(json.dumps({"text": f"t{n}", "label": v}) + "\n" for n, v in enumerate(values))


def skipped(project):
    return project.table(paths.SKIPPED)[["line", "reason"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["a, b c", "b c", "", "D,a"],
        ["a;b c", "b c;", "", " D ; a"],
        ["a|b c", "b c", "", "a|D|a"],
        ["a, b c", "b c", "", "a;d"],
        ['["a", "b c"]', '["b c"]', "[]", '["D", "a"]'],
        ["['a', 'b c']", "['b c']", "[]", "['D', \"a\",]"],
        ["['a' 'b c']", "['b c']", "[]", "['D' 'a']"],
        ["('a', 'b c')", "('b c',)", "()", "('D', 'a')"],
        ["{'a', 'b c'}", "{'b c'}", "set()", "{'D', 'a'}"],
        ["[a, b c]", "b c", "nan", "{D,a}"],
        ["[np.str_('a'), np.str_('b c')]", "[np.str_('b c')]", "[]", "['D', 'a']"],
    ],
    ids=str,
)
def test_several_labels_in_a_cell(project, cells):
    assert ingest(project, "multilabel", {"a.csv": csv_of(cells)}) == ["a|b c", "b c", "", "a|d"]
    assert not skipped(project)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["[0, 1, 1]", "[1, 0, 0]", "[0, 0, 0]"], ["1|2", "0", ""]),
        (["[0. 1. 1.]", "[1. 0. 0.]", "[0. 0. 0.]"], ["1|2", "0", ""]),
        (["[False  True  True]", "[ True False False]", ""], ["1|2", "0", ""]),
        (["0,1,1", "1,0,0", "0,0,0"], ["1|2", "0", ""]),
        (["[0, 1]", "[1]", "[]"], ["0|1", "1", ""]),
        (["[ 8 20]", "[3]", "[]"], ["8|20", "3", ""]),
        (["20,8", "3", "1,0", "2,0"], ["8|20", "3", "0|1", "0|2"]),
        (["16 0", "7"], ["0|16", "7"]),
        (["NA", "null", "eu;asia"], ["", "", "asia|eu"]),
        (["NA", "null", "eu;NA"], ["na", "", "eu|na"]),
        (["food, drink|sport", "food, drink"], ["food, drink|sport", "food, drink"]),
        (['["a|b", "c, d"]', "[\"it's\", 'é']"], ['["a|b", "c, d"]', "it's|é"]),
        (["(none listed)|a", "[x] y"], ["(none listed)|a", '["[x] y"]']),
    ],
    ids=str,
)
def test_the_whole_column_decides_how_a_cell_reads(project, cells, labels):
    assert ingest(project, "multilabel", {"a.csv": csv_of(cells)}) == labels


@pytest.mark.parametrize("odd", ["[0, 1]", "[0, -1, 1]", "maybe"])
def test_one_odd_cell_does_not_change_how_rows_of_marks_read(project, odd):
    cells = ["[0, 1, 1]", "[1, 0, 0]", "N/A", odd, "[0, 1, 1]"]
    assert ingest(project, "multilabel", {"a.csv": csv_of(cells)}) == ["1|2", "0", "", "1|2"]
    assert skipped(project) == [[5, "the labels are not 3 zeros and ones, as in the other rows"]]


def test_shares_are_not_taken_for_names(project):
    with pytest.raises(StageworkError, match="look like probabilities"):
        ingest(project, "multilabel", {"a.csv": csv_of(["[0.1, 0.9]", "[1.0, 0.0]", "[0.3, 0.6]"])})


def test_joined_labels_come_apart_again():
    rng = np.random.default_rng(0)
    for _ in range(300):
        names = {"".join(rng.choice(list('a|[],"\\'), 2)) for _ in range(rng.integers(4))}
        assert set(separate_labels(joined_labels(names))) == names


def test_words_need_their_separator_named(project, capsys):
    files = {"a.csv": csv_of(["haze primary", "primary"])}
    assert ingest(project, "multilabel", files) == ["haze primary", "primary"]
    assert f"set {KEY}.label_separator" in capsys.readouterr().out
    assert ingest(project, "multilabel", files, label_separator=" ") == ["haze|primary", "primary"]


def test_lists_in_json_lines(project):
    values = [["b", "A"], [], None, "a", [["a"]], {"a": 1}, [3, 10]]
    assert ingest(project, "multilabel", {"a.jsonl": jsonl_of(values)}) == [
        "a|b",
        "",
        "",
        "a",
        "3|10",
    ]
    assert [line for line, _ in skipped(project)] == [5, 6]


def test_columns_of_zeros_and_ones(project, capsys):
    table = "id,Toxic,text,Rude,note\n1,1,a,0,\n2,TRUE,b,yes,\n3,no,c,,\n4,2,d,0,\n5,0.0,e,1.0,\n"
    labels = ingest(
        project, "multilabel", {"a.csv": table, "b.csv": table}, label=["toxic", "Rude"]
    )
    assert labels == ["toxic", "rude|toxic", "", "rude"] * 2
    assert skipped(project)[0] == [5, "toxic should hold 0 or 1, true or false, or yes or no"]
    assert capsys.readouterr().out.count("Columns not used as inputs: 'id', 'note'\n") == 1


def test_columns_without_a_header_and_beside_a_pair(project, capsys):
    settings = {"text": "#4", "text_pair": "#1", "label": ["#2", "#3"]}
    labels = ingest(project, "multilabel", {"a.csv": "p,1,1,t,x\nq,0,1,u,x\n"}, **settings)
    assert labels == ["#2|#3", "#3"]
    assert list(read_table(paths.EXAMPLES)["text_pair"]) == ["p", "q"]
    assert "Columns not used as inputs: '#5'" in capsys.readouterr().out


def test_one_hot_columns_are_classes_unless_a_row_has_two(project):
    table = "text,a,b\nx,1,0\ny,0,1\n"
    assert ingest(project, None, {"a.csv": table}, label=["a", "b"]) == ["a", "b"]
    with pytest.raises(StageworkError, match="label_kind to multilabel"):
        ingest(project, "class", {"a.csv": table + "z,1,1\n"}, label=["a", "b"])
    assert ingest(project, None, {"a.csv": table + "z,1,1\n"}, label=["a", "b"])[2] == "a|b"


def test_a_table_without_any_label_is_not_taken_for_negatives(project):
    files = {"train.csv": csv_of(["a|b", ""]), "test.csv": csv_of(["", "[]"])}
    assert ingest(project, "multilabel", files) == ["a|b", ""]
    assert skipped(project) == [[line, "no row of this table has a label"] for line in (2, 3)]


def test_a_large_file_names_its_unused_columns_too(project, capsys, monkeypatch):
    monkeypatch.setattr("stagework.sources.labels.tables._LARGE_BYTES", 0)
    table = "text,score,by\n" + "a,1.5,me\n" * 3000
    assert ingest(project, "number", {"a.csv": table}) == ["1.5"] * 3000
    assert "Columns not used as inputs: 'by'" in capsys.readouterr().out


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-1", "0.25", "1234567"],
        ["1,234.50", "-1", ".25", "1,234,567"],
        ["1.234,5", "\u22121", "0,25", "1.234.567"],
        ["1 234,5", "-1,0", "0,25", "1\u202f234\u00a0567"],
        ["1'234.5", "-1", "0.25", "1\u2019234\u2019567"],
        ["$1,234.50", "-$1", "$0.25", "$ 12,34,567"],
        ["$1,234.50", "($1.00)", "$0.25", "1234567"],
        ["1.234,50 €", "€-1", "0,25€", "1.234.567 €"],
        ["1234.5%", "-1 %", "+0.25%", "1234567%"],
        ["1.2345e3", "-1E0", "2,5E-01", "1.234567e+06"],
    ],
    ids=str,
)
def test_numbers_as_people_save_them(project, cells):
    assert ingest(project, "number", {"a.csv": csv_of(cells)}) == [
        "1234.5",
        "-1",
        "0.25",
        "1234567",
    ]


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["1,234", "2,5"], "1.234"),
        (["1,234", "2.5"], "1234"),
        (["1,234", "0,125"], "1.234"),
        (["1,234", "1,000,000"], "1234"),
        (["$1,234", "$980"], "1234"),
        (["1.234", "2,5"], "1234"),
        (["1.234", "5.000"], "1.234"),
        (["1.234", "7"], "1.234"),
    ],
    ids=str,
)
def test_the_other_cells_settle_a_doubtful_one_and_the_log_says_how(project, cells, value, capsys):
    assert ingest(project, "number", {"a.csv": csv_of(cells)})[0] == value
    assert f"'{cells[0]}' is read as {value} ({KEY}.decimal" in capsys.readouterr().out


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234", "980"],
        ["1,234", "2,5", "2.5"],
        ["1.234 €", "5 €"],
        ["1.234", "12.500", "980"],
        ["1.234"] * 50 + ["2,5"],
        ["$1,234"] * 50 + ["$12,50"],
    ],
    ids=str,
)
def test_an_ambiguous_column_stops_with_both_readings(project, cells):
    files, point, comma = {"a.csv": csv_of(cells)}, "1234", "1.234"
    if "." in cells[0]:
        point, comma = comma, point
    with pytest.raises(StageworkError, match=f"a.csv: .* could be {point} or {comma}, .*decimal"):
        ingest(project, "number", files)
    assert ingest(project, "number", files, decimal="point")[0] == point
    assert ingest(project, "number", files, decimal="comma")[0] == comma


def test_each_table_has_its_own_decimal_mark_or_borrows_one(project):
    files = {"a.csv": csv_of(["1,234", "2,5"]), "b.csv": csv_of(["1,234"])}
    assert ingest(project, "number", files) == ["1.234", "2.5", "1.234"]
    files["b.csv"] = csv_of(["1,234", "2.5"])
    assert ingest(project, "number", files) == ["1.234", "2.5", "1234", "2.5"]


def test_a_stored_number_is_never_in_doubt(project):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", 1.234), ("b", "2,5"), ("c", "1.234")]:
        book.active.append(row)
    book.save(project.write("data/raw/mine/b.xlsx", ""))
    files = {"a.jsonl": jsonl_of([1.234, "2,5", "1.234"])}
    assert ingest(project, "number", files) == ["1.234", "2.5", "1234"] * 2


def test_missing_and_infinite_numbers_are_listed(project):
    cells = ["1", "", "NA", "n/a", "-", "NaN", "inf", "-Infinity", "1e999", "#DIV/0!", "tall", "2"]
    assert ingest(project, "number", {"a.csv": csv_of(cells)}, max_bad_share=0.9) == ["1", "2"]
    assert skipped(project) == [
        *([line, "the number is missing or infinite"] for line in range(3, 12)),
        [12, "the label 'tall' is not a number"],
    ]
    assert ingest(project, "number", {"a.csv": csv_of(["-99", "2"])}, unlabelled=-99) == ["2"]


def test_numbers_in_different_units_stop(project):
    with pytest.raises(StageworkError, match=r"different units, such as \$5, 6 €"):
        ingest(project, "number", {"a.csv": csv_of(["$5", "6 €"])})
    with pytest.raises(StageworkError, match=r"different units, such as 12%, 0\.12"):
        ingest(project, "number", {"a.csv": csv_of(["12%", "0.12"])})


def test_a_cell_that_contradicts_the_given_mark_is_listed(project):
    files = {"a.csv": csv_of(["1,5", "3,125", "2"])}
    assert ingest(project, "number", files, decimal="point") == ["3125", "2"]
    assert skipped(project) == [[2, "the label '1,5' does not have a decimal point"]]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["[0, 1, 1]", "[1, 1, 1]"], "multilabel"),
        (["a, b", "b", "a"], "multilabel"),
        (["0.5", "1.25", "3"], "number"),
        (["pos", "neg"], "class"),
        (["1", "2", "3", "4", "5"] * 4, "class"),
    ],
    ids=str,
)
def test_an_empty_kind_is_the_one_that_the_labels_look_like(project, cells, kind):
    files = {"a.csv": csv_of(cells)}
    assert ingest(project, kind, files) == ingest(project, None, files)
    assert read_table(paths.EXAMPLES).meta["label_kind"] == kind


def test_json_lists_taken_as_classes_name_the_key(project):
    with pytest.raises(StageworkError, match=f"is a list; set {KEY}.label_kind to multilabel"):
        ingest(project, "class", {"a.jsonl": jsonl_of([["a"], ["a", "b"]])})


def test_a_column_named_score_is_a_label_where_no_other_is(project):
    assert ingest(project, None, {"a.csv": "text,score\na,1\n"}) == ["1"]
    assert ingest(project, None, {"a.csv": "text,score,label\na,1,b\n"}) == ["b"]


@pytest.mark.parametrize(
    ("cells", "column", "kind", "other"),
    [
        (["0", "1"] * 9, "label", "class", None),
        (["1", "2", "3", "4", "5"] * 9, "stars", "class", "number"),
        (list(map(str, range(77))) * 9, "label", "class", "number"),
        (list(map(str, range(1, 90))) * 9, "Age", "number", "class"),
        (list(map(str, range(1950, 2020))) * 9, "target", "number", "class"),
        (list(map(str, range(100, 9000, 70))) * 9, "product_code", "class", "number"),
        (list(map(str, range(100, 9000, 70))), "label", "number", None),
        (["007", "012", "130"], "label", "class", None),
        (["1.1", "1.2", "1.10"], "category", "class", "number"),
        (list(map(str, range(77))), "intent_id", "class", "number"),
        (["110 kg", "72 kg", "80kg"], "label", "number", None),
        ([f"python, tag{number}" for number in range(9)], "tags", "multilabel", "class"),
        (["clear primary", "haze primary", "clear water", "haze"], "tags", "class", "multilabel"),
        (["1", "1,5", "2", "2,5", "3", "4", "4,5", "5", "n/a"], "label", "number", None),
        (["3,3", "2,7", "4", "0,1"], "label", "number", None),
        (["1,234", "12,500", "980"], "label", "number", None),
        (["$5", "$6", "$9"] * 9, "label", "number", None),
        (["3", "10", "2", "2,3", "3,10"], "label", "multilabel", "number"),
        (["3", "10", "1,3,25"], "label", "multilabel", None),
        (["Action|Drama", "Drama", "Comedy|Drama", "Action", "Comedy"], "x", "multilabel", None),
        (["Hardware, printers", "Hardware, laptops", "Software, mail"], "x", "class", "multilabel"),
        (["tench, Tinca tinca", "goldfish, Carassius auratus"], "x", "class", "multilabel"),
    ],
)
def test_the_kind_is_guessed_from_the_cells(cells, column, kind, other):
    guess = guess_kind(Counter(cells), column)
    assert (guess.kind, guess.other) == (kind, other)


@pytest.mark.parametrize(("task", "shape"), [("images", (3, 6, 6)), ("volumes", (3, 4, 4, 4))])
def test_arrays_hold_numbers_and_several_labels(project, task, shape):
    def read(kind, labels):
        np.savez("data/raw/set.npz", x=np.zeros(shape, np.uint8), y=np.array(labels))
        settings = {
            "task": task,
            "data": "data/raw/set.npz",
            f"tasks.{task}.ingest.label_kind": kind,
        }
        project.set(settings).run("ingest")
        return list(read_table(paths.EXAMPLES)["label"])

    assert read("number", [1.234, np.nan, 12.5]) == ["1.234", "12.5"]
    assert project.table(paths.SKIPPED)[["file", "line"]].values.tolist() == [["set.npz/x", 1]]
    assert read("multilabel", [[0, 1, 1], [0, 0, 0], [1, 0, 0]]) == ["1|2", "", "0"]
    with pytest.raises(StageworkError, match=f"tasks.{task}.ingest.label_kind to multilabel"):
        read("class", [[0, 1, 1], [0, 0, 0], [1, 0, 0]])
    assert read(None, [[0, 1, 1], [0, 0, 0], [1, 0, 0]]) == ["1|2", "", "0"]
    assert read(None, [[0, 1, 0], [0, 0, 1], [1, 0, 0]]) == ["1", "2", "0"]


def test_a_label_table_gives_images_their_columns(project):
    for name in "ab":
        Image.new("L", (4, 4)).save(project.write(f"data/raw/mine/x/{name}.png", ""))
    key = "tasks.images.ingest"
    project.set({"task": "images", "data": "data/raw/mine", f"{key}.label_kind": "multilabel"})
    with pytest.raises(StageworkError, match="needs a table of paths and labels"):
        project.run("ingest")
    project.write("data/raw/mine/t.csv", "cat,file,patient,dog\n1,a,P1,1\n0,b,P2,0\n")
    project.set({f"{key}.label": ["dog", "cat"]}).run("ingest")
    examples = read_table(paths.EXAMPLES)
    assert list(examples["label"]) == ["cat|dog", ""]
    assert list(cells_named(examples["other_cells"], ["patient"])) == ["P1", "P2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_kind": "number", "label": ["a", "b"]}, "one column and not a list"),
        ({"label": ["a", "a"]}, "names a column twice"),
        ({"label": {"a": 1}}, "a column's name, or a list of names"),
        ({"label_kind": "regression"}, "multilabel"),
    ],
)
def test_wrong_label_settings_are_named(project, settings, message):
    with pytest.raises(StageworkError, match=f"{KEY}.*{message}"):
        ingest(project, None, {"a.csv": csv_of("ab")}, **settings)
