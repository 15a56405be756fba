"""Inputs are mirrored only where the validation split gains by it."""

import numpy as np
import pytest

import stagework
from stagework.config.stored import as_asked
from stagework.training.step import TrainStep
from tests.projects import SMALL, STAGES, same_weights
from tests.training.breaking import Killed, break_off, kill


def use_arrays(project, task, inputs, labels, **settings):
    parts = dict(zip(["train", "val", "test"], np.split(np.arange(360), [80, 220]), strict=True))
    arrays = {f"{name}_images": inputs[rows].astype(np.uint8) for name, rows in parts.items()}
    arrays |= {f"{name}_labels": labels[rows] for name, rows in parts.items()}
    np.savez(project.root / "data/raw/set.npz", **arrays)
    small = {**SMALL[task], "epochs": 12, "batch_size": 16, "lr": 0.01, "encoder": "none"}
    return project.set({**small, "task": task, "data": "data/raw/set.npz", **settings})


def sided(axes):
    """A bright spot on the left or on the right. A tenth of the labels are wrong."""
    rng, labels = np.random.default_rng(0), np.arange(360) % 2
    inputs = rng.integers(0, 60, (360, *[8] * axes))
    inputs[labels == 0, ..., :2] += 150
    inputs[labels == 1, ..., -2:] += 150
    return inputs, labels ^ (rng.random(360) < 0.1)


def either_way(project, **settings):
    """A mirror changes no label, but the training split shows most patterns from one side."""
    rng, labels = np.random.default_rng(0), np.arange(360) % 40
    inputs = (rng.integers(0, 200, (40, 8, 8))[labels] + rng.integers(0, 40, (360, 8, 8))).astype(
        int
    )
    is_mirrored = rng.random(360) < 0.5
    inputs[is_mirrored] = inputs[is_mirrored, :, ::-1]
    settings = {"model": "mlp", "tasks.images.train.augment.shift": 0, **settings}
    return use_arrays(project, "images", inputs, labels % 4, **settings)


def augmentation(project, task):
    return project.card()["settings"]["tasks"][task]["train"]["augment"]


@pytest.mark.parametrize(("task", "axes"), [("images", 2), ("volumes", 3)])
def test_left_and_right_can_be_learnt_with_the_defaults(project, task, axes):
    use_arrays(project, task, *sided(axes)).run(*STAGES)
    assert project.metrics()["auc"] > 0.8
    assert axes - 1 not in augmentation(project, task)["reflect"]
    assert not augmentation(project, task)["swap_axes"]


def test_the_log_and_the_card_state_the_augmentation_in_force(prepared, capsys):
    project = prepared("images").run("train")
    assert "Augmentation: shift 0.05.\n" in capsys.readouterr().out
    assert augmentation(project, "images") == {
        **dict.fromkeys(["scale", "rotation", "shear", "brightness"], 0),
        "shift": 0.05,
        "reflect": [],
        "swap_axes": False,
    }


def test_mirroring_is_kept_where_validation_gains_and_resumes_exactly(project, capsys):
    either_way(project, **{"train.checkpoint_every_steps": 5}).run(*STAGES)
    assert "so the model with it is kept" in capsys.readouterr().out
    assert augmentation(project, "images")["reflect"] == [1]
    assert as_asked(project.card())["tasks.images.train.augment.reflect"] == "auto"
    image = np.random.default_rng(1).integers(0, 256, (1, 8, 8), np.uint8)
    answers = stagework.load("models/current/best").predict(
        np.concatenate([image, image[..., ::-1]])
    )
    assert answers["p_0"][0] == pytest.approx(answers["p_0"][1], abs=1e-5)

    chosen, outputs = project.weights(), project.outputs(["models"])
    break_off(project, TrainStep, "update", 70, kill, Killed)  # in the second run
    assert project.run("train").outputs(["models"]) == outputs
    assert capsys.readouterr().out.count("Resuming from step") == 2

    assert same_weights(project.train({"tasks.images.train.augment.reflect": [1]}, "best"), chosen)
    assert "Training again" not in capsys.readouterr().out
    gained = project.metrics("validation")["accuracy"]
    project.train({"tasks.images.train.augment.reflect": []})
    assert project.metrics("validation")["accuracy"] < gained
