from pathlib import Path

import numpy as np
import pytest

from stagework.store.columns import Ragged, Table
from stagework.store.hdf5 import read_table, write_table
from stagework.store.splits import TEST
from tests.projects import TASKS

CHANGES = {
    "text": {"text": lambda text: text.replace("A", "famous zebra")},
    "orchestration": dict.fromkeys(
        ["piano", "ensemble"], lambda notes: notes + np.array([0, 0, 13, 0])
    ),
    "melody": {"events": lambda events: events[::-1]},
    "images": {"pixels": lambda pixels: pixels // 3},
    "volumes": {
        "voxels": lambda voxels: voxels - 2000,
        "mask": lambda mask: mask // 2,
        "spacing": lambda spacing: spacing * 9,
    },
}


def rewrite_examples(change):
    path = Path("data/ingested/examples.h5")
    table = change(read_table(path))
    path.unlink()
    write_table(path, table)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        *((task, {}) for task in TASKS),
        *(("text", {"method": m}) for m in ("standardise", "remove_top")),
        ("text", {"vectors": "none"}),
        ("text", {"vectors": "data/raw/more.vec", "keep_common": 0}),
        ("orchestration", {"method": "pca"}),
    ],
    ids=str,
)
def test_nothing_fitted_depends_on_the_test_examples(prepared, task, settings):
    project = prepared(task).set({f"tasks.{task}.normalise": settings})
    project.write("data/raw/more.vec", "zebra 1 2\ndog 3 1\ncat 0 1\n")
    project.run("normalise", "chunk")
    fitted, chunks = project.outputs(["data/normaliser"]), project.outputs(["data/chunks"])
    is_test = read_table(Path("data/split/assignment.h5"))["split"] == TEST

    def change(table):
        columns = dict(table.columns)
        for name, alter in CHANGES[task].items():
            values = [
                alter(value) if tested else value
                for value, tested in zip(table[name], is_test, strict=True)
            ]
            columns[name] = values if isinstance(table[name], Ragged) else np.array(values)
        return Table(columns, table.meta)

    rewrite_examples(change)
    assert project.run("normalise", "chunk").outputs(["data/normaliser"]) == fitted
    assert [
        name
        for name, content in project.outputs(["data/chunks"]).items()
        if content != chunks[name]
    ] == ["data/chunks/test.h5"]


@pytest.mark.parametrize("task", TASKS)
def test_a_copy_in_the_test_files_is_reported(prepared, task):
    project = prepared(task)

    def with_copy(table):
        rows = np.append(np.arange(len(table)), 0)
        files = ["train"] * (len(table) - 2) + ["test"] * 3  # with two classes
        names = {"file": files, "group": [*map(str, range(len(table))), "another"]}
        return Table({**table.take(rows).columns, **names}, table.meta)

    rewrite_examples(with_copy)
    assert project.run("split").table("data/split/leaks.csv")[
        ["same", "other_split"]
    ].values.tolist() == [["example", "test"]]
