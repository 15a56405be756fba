"""`ingest` tells the kind of label from the labels."""

import pytest

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.notes import read_notes
from stagework.store.hdf5 import read_table
from tests.labelled import INPUTS, write_set


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(("column", "kind"), [("tags", "multilabel"), ("score", "number")])
def test_the_kind_is_found_and_said(project, inputs, column, kind):
    write_set(project.root / "data/raw/mine", inputs, 30)
    task = INPUTS[inputs]
    project.set({"task": task, "data": "data/raw/mine", f"tasks.{task}.ingest.label": column})
    project.run("ingest")
    assert read_table(paths.EXAMPLES).meta["label_kind"] == kind
    assert f"(tasks.{task}.ingest.label_kind: {kind})" in "".join(read_notes("inferred"))


def test_a_rating_is_said_to_be_either(ingest):
    rows = "".join(f"r{n},{n % 5 + 1}\n" for n in range(50))
    found = ingest("text", {"a.csv": f"review,stars\n{rows}"})
    assert found.labels == dict.fromkeys("12345", 10)
    assert "5 whole numbers from 1 to 5, so they are taken as classes" in found.inferred
    assert "could also be numbers" in found.inferred


def test_columns_of_zeros_and_ones_are_found(ingest):
    found = ingest("text", {"a.csv": "id,text,toxic,rude,note\n7,a,1,0,\n8,b,1,yes,\n"})
    assert list(found.examples["label"]) == ["toxic", "rude|toxic"]
    assert "The labels in toxic, rude are 0/1 columns" in found.inferred


def test_a_rare_column_of_marks_is_found_and_one_mark_in_each_row_is_a_class(ingest):
    found = ingest("text", {"a.csv": "text,a,b\n" + "t,1,\n" * 900 + "u,,x\n"})
    assert (found.labels, found.examples.meta["label_kind"]) == ({"a": 900, "b": 1}, "class")


def test_zeros_and_ones_do_not_stand_in_for_an_ambiguous_label(ingest):
    with pytest.raises(StageworkError, match="the label column cannot be told"):
        ingest("text", {"a.csv": "text,category,sentiment,verified,is_reply\na,b,c,1,1\n"})


def test_the_users_own_choice_stands(ingest):
    found = ingest("text", {"a.csv": "text,label\na,0.5\nb,1.5\nc,2.5\n"}, label_kind="class")
    assert (found.examples.meta["label_kind"], found.warnings) == ("class", "")
