"""What stays put in the split when the data changes."""

import shutil
from collections import Counter

import numpy as np
import pytest

from stagework.config.split import SplitSettings
from stagework.core import paths
from stagework.core.hashing import stable_hash
from stagework.splitting.assign import assign
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import TEST, TRAIN, VALID
from tests.source_files import npz, picture


def split(labels, contents=None, groups=None, kind="class", fold=None, files=None, seed=0):
    ids = [f"all.csv:{row}" for row in range(len(labels))]
    contents = range(len(labels)) if contents is None else contents
    columns = {
        "file": files or ["all.csv"] * len(ids),
        "id": ids,
        "group": ids if groups is None else list(map(str, groups)),
        "fingerprint": [stable_hash(str(own)) for own in contents],
        "label": list(map(str, labels)),
        "stratum": list(map(str, labels)),
    }
    return assign(Table(columns, {"label_kind": kind}), SplitSettings(seed=seed), fold)


def several(rng, count):
    marks = rng.random((count, 60)) < 0.5 / np.arange(1, 61) ** 1.5
    return np.array(["|".join(map(str, np.flatnonzero(row))) for row in marks])


DATA = {
    "two classes": lambda rng: {"labels": rng.integers(0, 2, 2100)},
    "77 classes": lambda rng: {"labels": rng.integers(0, 77, 2100)},
    "a long tail": lambda rng: {"labels": rng.zipf(1.5, 2100)},
    "duplicates": lambda rng: {
        "labels": (contents := rng.integers(0, 6000, 2100)) % 5,
        "contents": contents,
    },
    "patients": lambda rng: {"labels": rng.zipf(2, 2100), "groups": rng.integers(0, 900, 2100)},
    "numbers": lambda rng: {"labels": rng.normal(size=2100), "kind": "number"},
    "several labels": lambda rng: {"labels": several(rng, 2100), "kind": "multilabel"},
    "a fold": lambda rng: {"labels": rng.integers(0, 9, 2100), "fold": 2},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", DATA)
def test_growing_and_reordering_keep_the_test_rows_and_bring_no_training_row(name, seed):
    rng = np.random.default_rng(seed)
    data = {"contents": np.arange(2100)} | DATA[name](rng)

    def of_rows(rows):
        some = {key: own[rows] if np.ndim(own) else own for key, own in data.items()}
        return split(**some, seed=seed)

    order = rng.permutation(2100)
    before, grown = of_rows(np.arange(2000)), of_rows(order)[np.argsort(order)]
    after = grown[:2000]
    assert (after[before == TEST] == TEST).mean() > 0.93
    assert not (after[before == TRAIN] == TEST).any()
    assert (after[before == VALID] == VALID).mean() > 0.8
    assert np.array_equal(grown, of_rows(np.arange(2100)))
    assert np.bincount(grown) / 2100 == pytest.approx([0.73, 0.1, 0.17], abs=0.07)
    for together in filter(data.__contains__, ("contents", "groups")):
        assert len(set(zip(data[together], grown, strict=True))) == len(set(data[together]))
    if "kind" not in data:
        assert set(data["labels"][grown == TRAIN]) == set(data["labels"])


@pytest.mark.parametrize("seed", range(5))
def test_every_class_is_trained_on_and_from_five_examples_it_is_in_every_split(seed):
    sizes = np.array([2000, *np.arange(1, 13).repeat(5)])
    labels = np.arange(len(sizes)).repeat(sizes)
    splits = split(labels, seed=seed)
    for label, size in enumerate(sizes):
        found = set(splits[labels == label])
        assert found == {TRAIN, VALID, TEST} if size >= 5 else TRAIN in found


@pytest.mark.parametrize("kind", ["class", "number", "multilabel"])
@pytest.mark.parametrize("count", [3, 4, 5, 7, 12])
def test_a_handful_of_examples_fills_every_split(count, kind):
    labels = np.arange(count) % (1 if count < 4 else 2)
    for seed in range(40):
        splits = split(labels, kind=kind, seed=seed)
        assert set(splits) == {TRAIN, VALID, TEST}
        assert kind != "class" or set(labels[splits == TRAIN]) == set(labels)


def test_a_set_of_tiny_classes_is_still_tested():
    labels = np.arange(300) // 3
    splits = split(labels)
    assert len(set(labels[splits == TRAIN])) == 100
    assert min(Counter(splits).values()) > 30


def test_beside_a_given_test_split_each_class_validates_its_exact_share():
    labels = np.arange(550) % 10
    splits = split(labels, files=["train.csv"] * 500 + ["test.csv"] * 50)
    assert np.array_equal(splits == TEST, np.arange(550) >= 500)
    assert set(np.bincount(labels[splits == VALID])) == {5}


@pytest.mark.parametrize("count", [23, 600])
def test_each_example_is_tested_in_exactly_one_fold(count):
    tested = np.array([split(np.arange(count) % 2, fold=fold) == TEST for fold in range(5)])
    assert (tested.sum(0) == 1).all()
    assert tested.sum(1) == pytest.approx([count / 5] * 5, rel=0.25)


def test_the_splits_seed_draws_anew():
    first, second = (split(np.arange(1000) % 2, seed=seed) for seed in (0, 1))
    assert (second[first == TEST] == TEST).mean() < 0.3


def splits_by_content(project, column):
    project.run("ingest", "split")
    content = (np.asarray(own).tobytes() for own in read_table(paths.EXAMPLES)[column])
    return dict(zip(content, read_table(paths.ASSIGNMENT)["split"].tolist(), strict=True))


@pytest.mark.parametrize(
    ("task", "column"), [("melody", "events"), ("images", "pixels"), ("volumes", "voxels")]
)
def test_renamed_files_keep_their_splits(prepared, task, column):
    project, mine = prepared(task), paths.RAW / "mine"
    shutil.copytree(paths.TOY, mine)
    project.set({"data": str(mine), "split.by_name": False})
    before = splits_by_content(project, column)
    for path in filter(lambda path: path.is_file() and path.suffix != ".json", [*mine.rglob("*")]):
        stem, ending = path.name.split(".", 1)
        path.rename(path.with_name(f"new{stable_hash(stem)}.{ending}"))
    assert splits_by_content(project, column) == before


def test_photos_keep_their_splits_at_another_size_and_arrays_in_another_order(ingest, project):
    files = {f"{'ab'[n % 2]}/{n}.png": picture(n) for n in range(60)}
    assert ingest("images", files).splits() == ingest("images", files, max_side=4).splits()

    pixels = np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8)
    labels = np.arange(60) % 2
    ingest("images", {"a.npz": npz(images=pixels, labels=labels)})
    before = splits_by_content(project, "pixels")
    ingest("images", {"b.npz": npz(images=pixels[::-1], labels=labels[::-1])})
    assert splits_by_content(project, "pixels") == before


def test_without_fingerprints_a_projects_own_rows_are_known_by_their_content():
    def splits(values):
        ids = [f"row {row}" for row in range(len(values))]
        table = Table({"file": ["a"] * len(ids), "id": ids, "group": ids, "values": values})
        return assign(table, SplitSettings(), None)

    values = np.random.default_rng(0).random((200, 3))
    assert np.array_equal(splits(values), splits(values[::-1])[::-1])
