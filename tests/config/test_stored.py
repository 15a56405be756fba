"""A saved model's settings are validated only as far as inference needs them."""

import json
import shutil

import numpy as np
import pytest

import stagework
from stagework.core.errors import StageworkError
from tests.released.fixtures import FIRST

# What a later or an earlier release might have written.
STRANGE = {
    "lr": "auto",
    "epochs": -1,
    "fold": 99,
    "split": {"method": "by_hash"},
    "future": 1,
    "train.optimiser": "lion",
    "train.schedule": "table",
    "train.objectives": {"focal": 1},
    "train.class_weights": {"absent": 2},
    "train.patience": 0,
    "train.renamed": True,
    "normalise.method": "whiten",
    "ingest.max_bad_share": "a third",
}


def with_card(case, changes, folder):
    shutil.copytree(FIRST / case / "model", folder, dirs_exist_ok=True)
    card = json.loads((folder / "card.json").read_text())
    for key, value in changes.items():
        *sections, last = key.split(".")
        place = card["settings"]
        for section in ["tasks", place["task"], *sections] if sections else []:
            place = place[section]
        place[last] = value
    (folder / "card.json").write_text(json.dumps(card))
    return stagework.load(folder, trust_code=True)


@pytest.mark.parametrize(
    ("case", "given"),
    [("text", "pairs.jsonl"), ("verification", "pictures"), ("volumes", "cubes.npz")],
)
def test_no_training_key_stops_a_model_or_changes_its_answers(tmp_path, case, given):
    inputs = FIRST / "inputs" / given
    expected = with_card(case, {}, tmp_path).predict(inputs)
    assert with_card(case, STRANGE, tmp_path).predict(inputs).equals(expected)


def test_valid_training_keys_still_reach_a_users_own_task(tmp_path):
    inputs = FIRST / "inputs/readings.csv"
    expected = with_card("own_task", {}, tmp_path).predict(inputs)
    assert with_card("own_task", {"train.patience": 0}, tmp_path).predict(inputs).equals(expected)
    assert not with_card("own_task", {"train.gain": 1}, tmp_path).predict(inputs).equals(expected)


def test_a_training_key_that_inference_needs_is_kept_beside_an_invalid_one(tmp_path):
    def predicted(changes):
        return with_card("images", changes, tmp_path).predict(
            np.random.default_rng(0).random((3, 24, 24))
        )

    unmirrored = predicted({"train.augment.reflect": []})
    assert not unmirrored.equals(predicted({}))
    assert unmirrored.equals(predicted({"train.augment.reflect": [], "train.augment.shift": "far"}))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model.depth": 3}, "tasks.images.model.depth is not a setting"),
        ({"train.augment.reflect": "both"}, "train.augment.reflect is 'both'"),
        ({"ingest.max_side": 0}, "ingest.max_side is 0"),
        ({"model": "vit"}, "has no model 'vit'"),
    ],
)
def test_a_key_that_inference_needs_must_be_valid(tmp_path, changes, expected):
    with pytest.raises(StageworkError, match=rf"card\.json: .*{expected}"):
        with_card("images", changes, tmp_path)
