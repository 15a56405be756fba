"""`init` tells the task from the data."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from stagework.cli.main import main
from stagework.config import registry
from stagework.config.params import read_yaml
from stagework.project import init
from tests.source_files import nifti, npz, picture, pictures, table, zipped

REVIEW = "the soup number {n} was fine"
PHOTOS = {f"photos/{number}.png": picture(number) for number in range(40)}


@pytest.fixture
def task_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(init, "_start_version_control", lambda *_: None)

    def run(files, *options, data="mine"):
        for name, content in files.items():
            (path := Path("mine", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        main(["init", "made", "--data", data, *options])
        return read_yaml(Path("made/params.yaml"))["task"]

    return run


@pytest.mark.parametrize(
    ("files", "task"),
    [
        ({"a.csv": table(40, header="age,town,fraud", row="{n}.5,Hove,{label}")}, "table"),
        (
            {"a.csv": table(40, header="id,review,sentiment", row=f"{{n}},{REVIEW},{{label}}")},
            "text",
        ),
        (
            {"a.csv": table(40, header="text,size,label", row=f"{REVIEW},{{n}}.5,{{label}}")},
            "table",
        ),
        ({"a.zip": zipped({"train.csv": table(40), "README.md": "Hello"})}, "text"),
        (
            {"a.csv": table(40, header="premise,hypothesis,n,label", row="a {n},b,{n}.5,{label}")},
            "text",
        ),
        (pictures("cats", "dogs"), "images"),
        (PHOTOS | {"a.csv": table(40, header="file,label", row="{n}.png,{label}")}, "images"),
        (
            PHOTOS | {"a.csv": table(40, header="file,kg,label", row="{n}.png,{n}.5,{label}")},
            "table",
        ),
        ({"a.npz": npz(x=np.zeros((9, 8, 8, 3)), y=np.zeros(9))}, "images"),
        ({"a.npz": npz(x=np.zeros((9, 8, 8, 8)), y=np.zeros(9))}, "volumes"),
        ({"a.nii.gz": nifti(), "b.nii.gz": nifti(1), "a.csv": "file,label\n"}, "volumes"),
    ],
)
def test_the_task_follows_from_the_files(task_for, capsys, files, task):
    assert task_for(files) == task
    assert f"suits the task '{task}'" in capsys.readouterr().out


@pytest.mark.parametrize("task", ["orchestration", "melody", "table", "images", "volumes"])
def test_each_toy_set_is_recognised(task_for, task):
    Path("mine").mkdir()
    sections = registry.task_part(task, "DataSections")
    empty = sections.model_validate({name: {} for name in sections.model_fields})
    registry.task_part(task, "Reader")(empty).write_toy(Path("mine"))
    assert task_for({}) == task


def test_a_setting_or_a_named_set_names_its_task(task_for):
    assert task_for({"a.csv": table(40)}, "-S", "tasks.table.ingest.label=label") == "table"
    Path("made").rename("earlier")
    assert task_for({}, data="snli") == "text"


def test_unknown_files_need_the_task(task_for, capsys):
    with pytest.raises(SystemExit):
        task_for({"a.mov": "x", "b.mov": "y"})
    assert "Give --task" in capsys.readouterr().err
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("task", "header", "row"),
    [("text", "text,kg,Label", REVIEW), ("images", "file,kg,Label", "{n}.png")],
)
def test_unused_columns_are_named_with_a_command_that_works(task_for, capsys, task, header, row):
    files = {"a.csv": table(40, header=header, row=row + ",{n}.5,{label}")}
    task_for(files | (PHOTOS if task == "images" else {}), "--task", task)
    said, command = capsys.readouterr().out.split("every column:\n")
    assert "does not learn from 'kg'" in said
    main(shlex.split(command.splitlines()[0])[1:])
    params = read_yaml(Path("made-table/params.yaml"))
    assert (params["task"], params["tasks"]["table"]["ingest"]["label"]) == ("table", "Label")
