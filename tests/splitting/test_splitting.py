from collections import Counter

import numpy as np
import pytest

from stagework.config.split import SplitSettings
from stagework.core.errors import StageworkError
from stagework.sources.split_names import named_splits
from stagework.splitting.assign import assign
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import TEST, TRAIN, VALID, linked_groups


def examples(groups, files=None, **more):
    columns = {"id": [f"row {n}" for n in range(len(groups))], "group": list(map(str, groups))}
    return Table({**columns, "file": files or ["all"] * len(groups), **more})


@pytest.mark.parametrize(
    "expected",
    [
        {"snli_1.0_train.jsonl": TRAIN, "snli_1.0_dev.jsonl": VALID},
        {"SICK_train.txt": TRAIN, "SICK_trial.txt": VALID, "SICK_test_annotated.txt": TEST},
        {"myTestSet.csv": TEST, "reviews.csv": None},
        {"reviews_test.csv": TEST, "reviews.csv": None},
        {"TRAIN/test_piece.mid": TRAIN, "test/a.mid": TEST},
        {"data.csv": None, "gold_test.csv": TEST},
        {"driving test.csv": None, "staff training.csv": None},
        {"appeal.csv": None, "trial.csv": None},
        {"a/train_1.png": None, "a/train_2.png": None, "a/test.png": None},
        {"contest.csv": None, "interval.csv": None},
        {"train_test/val2.csv": VALID, "train_test/train.csv": TRAIN},
        {"blood test.csv": None, "x-ray.csv": None, "clinical trial.csv": None, "a.csv": None},
        {
            "The Trial.mid": None,
            "test.mid": None,
            "Night Train.mid": None,
            "a.mid": None,
            "b.mid": None,
            "c.mid": None,
        },
        {"train_1.png": TRAIN, "train_2.png": TRAIN, "test_1.png": TEST, "test_2.png": TEST},
        {"test/a.csv": None, "test/b.csv": None},
    ],
)
def test_a_whole_name_gives_a_split_and_a_word_in_a_title_does_not(expected):
    assert named_splits(list(expected))[0] == list(expected.values())


def test_groups_stay_together_whatever_the_order_of_the_rows():
    groups = np.random.default_rng(0).integers(0, 100, 1000)
    splits = assign(examples(groups), SplitSettings(), None)
    of_group = set(zip(groups, splits, strict=True))
    sizes = Counter(split for _, split in of_group)
    assert (sizes.total(), sizes[VALID], sizes[TEST]) == (100, 10, pytest.approx(15, abs=7))
    assert np.array_equal(assign(examples(groups[::-1]), SplitSettings(), None), splits[::-1])
    assert not np.array_equal(assign(examples(groups), SplitSettings(seed=1), None), splits)


def test_a_given_split_is_kept_and_the_missing_one_cut_from_training():
    splits = assign(
        examples(range(30), ["train.csv"] * 20 + ["test.csv"] * 10), SplitSettings(), None
    )
    assert Counter(splits[:20]) == {TRAIN: 18, VALID: 2}
    assert set(splits[20:]) == {TEST}


def test_each_group_is_tested_in_exactly_one_fold():
    table = examples(np.arange(69) % 23, ["train"] * 60 + ["test"] * 9)
    assert set(sum(assign(table, SplitSettings(), fold) == TEST for fold in range(5))) == {1}


def test_too_few_groups_are_an_error():
    with pytest.raises(StageworkError, match="2 group"):
        assign(examples([0, 1, 1]), SplitSettings(), None)


def test_links_are_followed_through_any_number_of_groups():
    assert linked_groups(
        np.array([5, 4, 4, 3, 3, 2, 9]), np.array([0, 0, 1, 1, 2, 2, 3])
    ).tolist() == [2] * 6 + [9]


def test_leaks_are_listed_and_dropped_or_fatal(project):
    rows = "".join(f"premise {n},hypothesis {n},{n % 2}\n" for n in range(20))
    project.write("data/raw/d/train.csv", f"premise,hypothesis,label\n{rows}")
    project.write(
        "data/raw/d/test.csv",
        "premise,hypothesis,label\nPREMISE 3,hypothesis 3,1\npremise 4,new,0\n",
    )
    project.set({"task": "text", "data": "data/raw/d"}).run("ingest", "split")
    leaks = project.table("data/split/leaks.csv")
    assert leaks[["same", "id"]].values.tolist() == [
        ["example", "train.csv:5"],
        ["group", "train.csv:5"],
        ["group", "train.csv:6"],
    ]

    examples, splits = (
        read_table(project.root / "data/ingested/examples.h5"),
        read_table(project.root / "data/split/assignment.h5"),
    )
    assert [examples["id"][row] for row in np.flatnonzero(splits["split"] < 0)] == [
        "train.csv:5",
        "train.csv:6",
    ]
    with pytest.raises(StageworkError, match=r"leaks\.csv"):
        project.set({"split.leaks": "fail"}).run("split")


def labelled(labels, kind):
    names = [f"e{number}" for number in range(len(labels))]
    columns = {
        "file": ["all.csv"] * len(labels),
        "id": names,
        "group": [f"of {name}" for name in names],
        "label": labels,
    }
    return Table(columns, {"label_kind": kind})


@pytest.mark.parametrize("seed", range(5))
def test_a_label_that_is_not_tested_reaches_training(seed):
    shares = np.array([0.5, 0.2, 0.05, *[0.002] * 80])
    marks = np.random.default_rng(seed).random((600, len(shares))) < shares
    examples = labelled(["|".join(map(str, np.flatnonzero(row))) for row in marks], "multilabel")
    splits = assign(examples, SplitSettings(seed=seed), None)
    assert (marks[splits == TRAIN].any(0) == marks[splits != TEST].any(0)).all()
    other = assign(examples, SplitSettings(seed=seed + 1), None)
    assert (other[splits == TEST] == TEST).mean() < 0.4
    tested = sum(assign(examples, SplitSettings(), fold) == TEST for fold in range(5))
    assert (tested == 1).all()
