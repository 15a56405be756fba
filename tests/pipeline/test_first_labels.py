"""`init` looks at the labels, and writes their kind."""

import pytest

from stagework.cli.main import main
from stagework.config.params import read_yaml
from stagework.pipeline import new_project
from tests.labelled import INPUTS, write_set


@pytest.fixture
def init(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(new_project, "_start_version_control", lambda *_: None)

    def run(table, *settings, task="text"):
        if table:
            (tmp_path / "data").mkdir()
            (tmp_path / "data/table.csv").write_text(table)
        given = [f"-Stasks.{task}.ingest.{setting}" for setting in settings]
        data, folder = str(tmp_path / "data"), tmp_path / "mine"
        main(["init", str(folder), "--task", task, "--data", data, "--encoder", "none", *given])
        return read_yaml(folder / "params.yaml")["tasks"][task]["ingest"], capsys.readouterr().out

    return run


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(("column", "kind"), [("tags", "multilabel"), ("score", "number")])
def test_the_kind_is_found_written_and_said(init, tmp_path, inputs, column, kind):
    write_set(tmp_path / "data", inputs, 30)
    written, said = init(None, f"label={column}", task=INPUTS[inputs])
    assert written["label_kind"] == kind
    assert f"(tasks.{INPUTS[inputs]}.ingest.label_kind: {kind})" in said


def test_a_rating_is_said_to_be_either(init):
    written, said = init("review,stars\n" + "".join(f"r{n},{n % 5 + 1}\n" for n in range(50)))
    assert written["label_kind"] == "class"
    assert "5 whole numbers from 1 to 5, so they are taken as classes" in said
    assert "could also be numbers: for that, set it to number" in said


def test_columns_of_zeros_and_ones_are_found(init):
    written, said = init("id,text,toxic,rude,note\n7,a,1,0,\n8,b,1,yes,\n")
    assert (written["label"], written["label_kind"]) == (["toxic", "rude"], "multilabel")
    assert "The labels in toxic, rude are 0/1 columns" in said


def test_a_rare_column_of_marks_is_found_and_one_mark_in_each_row_is_a_class(init):
    written, _ = init("text,a,b\n" + "t,1,\n" * 900 + "u,,x\n")
    assert (written["label"], written["label_kind"]) == (["a", "b"], "class")


def test_zeros_and_ones_do_not_stand_in_for_an_ambiguous_label(init):
    written, said = init("text,category,sentiment,verified,is_reply\na,b,c,1,1\n")
    assert written["label"] is None
    assert "the label column cannot be told" in said


def test_the_users_own_choice_stands(init):
    written, said = init("text,label\na,0.5\nb,1.5\nc,2.5\n", "label_kind=class")
    assert written["label_kind"] == "class"
    assert "taken as" not in said


def test_labels_that_cannot_be_read_do_not_stop_init(init):
    written, said = init("text,mystery\na,b\n")
    assert written["label_kind"] is None
    assert "the label column cannot be told" in said
