"""Checkpoints leave out the frozen weights that a resumed run loads again."""

import shutil

import pytest
import safetensors.torch
import torch

from stagework.core.errors import Paused, StageworkError
from stagework.training.checkpoint.files import FrozenWeights
from stagework.training.step import TrainStep
from tests.training.breaking import break_off, resume, terminate


def stored_values(project):
    return sum(map(torch.numel, safetensors.torch.load_file(project.checkpoints()[-1]).values()))


@pytest.mark.parametrize("weight_norm", [False, True])
def test_pretrained_frozen_weights_are_not_stored_and_the_run_resumes_exactly(text, weight_norm):
    pretrained = text.train({"seed": 1})
    shutil.copytree("models/current/last", "models/pretrained/old")
    frozen = sum(value.numel() for name, value in pretrained.items() if "classify.6" not in name)
    text.set(
        {
            "seed": 0,
            "train.trainable": r"^classify\.6",
            "train.average": "ema",
            "train.weight_norm": weight_norm,
        }
    )

    # Weights that come from no file are stored in the model, its average and the best model.
    break_off(text, TrainStep, "update", 15, terminate, Paused)
    with_all = stored_values(text)
    shutil.rmtree(".stagework")

    unbroken = text.set({"train.init_from": "old"}).run("train").outputs()
    break_off(text, TrainStep, "update", 15, terminate, Paused)
    assert stored_values(text) == with_all - 3 * frozen < frozen / 2
    assert resume(text, step=15).outputs() == unbroken
    assert torch.equal(text.weights()["attend.1.weight"], pretrained["attend.1.weight"])


def batch_norm(mean):
    layer = torch.nn.BatchNorm1d(2).requires_grad_(False)
    layer.running_mean.fill_(mean)
    return layer, FrozenWeights(layer, {"weight", "running_mean"})


def test_a_loaded_tensor_that_changed_is_stored_after_all():
    layer, frozen = batch_norm(1)
    layer.running_mean += 1
    stored = frozen.leave_out(layer.state_dict())
    assert [name for name, value in stored.items() if isinstance(value, str)] == ["weight"]
    assert batch_norm(1)[1].put_back(stored)["running_mean"].tolist() == [2, 2]


def test_other_frozen_weights_than_those_left_out_are_refused():
    layer, frozen = batch_norm(1)
    with pytest.raises(StageworkError, match="frozen tensor running_mean"):
        batch_norm(5)[1].put_back(frozen.leave_out(layer.state_dict()))
