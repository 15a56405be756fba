import io

import numpy as np
import pytest
from PIL import Image

from benchmarks.coverage import trial
from benchmarks.leaky_data import KINDS
from stagework.core import paths
from stagework.splitting.trained_on import (
    TRAINED_ON,
    join_trained_on,
    save_trained_on,
    was_trained_on,
)
from tests.source_files import picture, table


def photo(seed, side=64, kind="PNG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    image = Image.fromarray(pixels).resize((64, 64)).resize((side, side))
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("text,label", "my card {n}", "My  CARD {n} !"),
        ("text,label", "我的卡{n}", "我的卡 {n}。"),
        ("question1,question2,label", "why {n},how {n}", "How {n}?,why {n}"),
    ],
)
def test_copies_of_a_text_share_a_split_of_the_usual_size(ingest, header, first, second):
    files = {
        f"{name}.csv": table(300, header=header, row=f"{row},{{label}}")
        for name, row in (("a", first), ("b", second))
    }
    splits = ingest("text", files).assignment()["split"].to_numpy()
    assert np.array_equal(splits[:300], splits[300:])
    assert (splits == "test").mean() == pytest.approx(0.15, abs=0.06)


def test_an_image_saved_again_leaves_training_and_the_given_test_stays(ingest):
    files = {f"train/{'ab'[n % 2]}/{n}.png": photo(n) for n in range(40)}
    files |= {f"test/{'ab'[n % 2]}/{n}.png": photo(n) for n in range(40, 44)}
    files["test/a/small.jpg"] = photo(0, 40, "JPEG", quality=90)
    files["test/b/rough.jpg"] = photo(1, 64, "JPEG", quality=30)
    found = ingest("images", files)
    splits = found.assignment()["split"]
    assert list(splits.index[splits == "dropped"]) == ["train/a/0.png", "train/b/1.png"]
    assert (splits == "test").sum() == 6
    assert "2 have a copy in another split" in found.inferred


@pytest.mark.parametrize("has_sizes", [False, True])
def test_look_alikes_before_a_fixed_camera_are_no_copies(ingest, has_sizes):
    files = {}
    for n in range(60):
        image = Image.open(io.BytesIO(photo(0, 96 + n * has_sizes)))
        image.putpixel((n, n), (255, 255, 255))
        files[f"{'ab'[n % 2]}/{n}.png"] = picture(0, pixels=np.asarray(image))
    assert ingest("images", files).assignment()["split"].value_counts()["test"] < 20


@pytest.mark.parametrize("task", ["text", "images"])
def test_a_model_knows_copies_of_what_it_and_its_ancestor_trained_on(ingest, tmp_path, task):
    def examples(numbers, is_copy=False):
        if task == "text":
            rows = (f"{'Text' if is_copy else 'text'} {n}{'.' * is_copy},{n % 2}" for n in numbers)
            return ingest(task, {"a.csv": "\n".join(["text,label", *rows])}).examples
        saving = (48, "JPEG") if is_copy else (64, "PNG")
        names = {n: f"{'ab'[n > 4]}/{n}.{saving[1].lower()}" for n in numbers}
        return ingest(task, {names[n]: photo(n, *saving) for n in numbers}).examples

    for name, numbers in (("first", [0, 1, 5]), ("second", [1, 2, 7])):
        save_trained_on(tmp_path / name, examples(numbers), np.arange(3))
    join_trained_on(tmp_path, [tmp_path / name / TRAINED_ON for name in ("first", "second")])
    marks = was_trained_on(tmp_path / TRAINED_ON, examples(range(9), True), np.arange(9))
    assert np.flatnonzero(marks).tolist() == [0, 1, 2, 5, 7]


def test_equal_inputs_with_different_labels_are_listed(ingest, project):
    found = ingest("text", {"a.csv": table(40) + "Text 3.,a\ntext 4,a\n"})
    found.splits()
    assert project.table(paths.CONFLICTS).values.tolist() == [
        ["a.csv:5", "b", "a.csv:5"],
        ["a.csv:42", "a", "a.csv:5"],
    ]
    assert "1 input(s) occur with different labels" in found.warnings


@pytest.mark.parametrize("kind", KINDS)
def test_the_interval_covers_the_score_on_fresh_data_where_a_random_splits_does_not(kind):
    ours, plain = zip(*(trial(kind, seed, fresh_sets=1) for seed in range(4)), strict=True)
    assert sum(outcome.is_covered for outcome in ours) >= 3
    assert np.mean([outcome.reported for outcome in ours]) < 0.65
    assert not any(outcome.is_covered for outcome in plain)
