"""The ways around faults of GPUs and their drivers, as far as a CPU can show them."""

import pytest
import torch
from torch import nn

from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.devices import precision, unusable_gpu
from stagework.devices import setup as devices
from stagework.evaluation.scoring import score_rows


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """Lets the driver list a GPU that a build of torch cannot use."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("STAGEWORK_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    def make(gpu, build):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", build)

    unusable_gpu.why_unusable.cache_clear()
    yield make
    unusable_gpu.why_unusable.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "build", "cause", "advice"),
    [
        ("Tesla V100, 580.65.06, 7.0", "13.0", "compute capability is 7.0", "+cu126"),
        ("A100, 535.104, 8.0", "13.0", "driver is version 535", "+cu126"),
        ("A100, 470.1, 8.0", "13.0", "driver is version 470", "newer NVIDIA driver"),
        ("RTX 4090, 590.1, 8.9", None, "this build is for the CPU", "+cu130"),
        ("Tesla K80, 470.1, 3.7", "13.0", "compute capability is 3.7", "No current build"),
    ],
)
def test_an_unusable_gpu_is_explained(listed, monkeypatch, capsys, gpu, build, cause, advice):
    listed(gpu, build)
    assert devices.choose_device() == devices.choose_device() == torch.device("cpu")
    said = capsys.readouterr()
    assert (said.out, said.err.count(cause), said.err.count(advice)) == ("", 1, 1)
    monkeypatch.setenv("STAGEWORK_DEVICE", "cuda")
    with pytest.raises(StageworkError, match=cause):
        devices.choose_device()


def test_a_gpu_that_the_user_hides_is_not_mentioned(listed, monkeypatch, capsys):
    listed("A10, 470.1, 8.6", "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device().type == "cpu"
    assert capsys.readouterr() == ("", "")


def test_emulated_bf16_is_refused(monkeypatch):
    for name in ("set_device", "set_per_process_memory_fraction"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    with pytest.raises(StageworkError, match="this GPU has no bf16"):
        devices.set_up(torch.device("cuda"), TrainSettings(precision="bf16", deterministic=False))


def test_scoring_turns_tf32_off_for_its_own_time(text):
    context, seen = text.context(), set()
    model, kinds = context.new_model(), (torch.backends.cudnn.conv, torch.backends.cudnn.rnn)

    def look(*_):
        seen.update(own.fp32_precision == "tf32" for own in kinds)
        with torch.backends.cudnn.flags(enabled=False):  # as a project's own model may
            pass

    model.register_forward_pre_hook(look)
    score_rows(context.learner, model, context.chunks["valid"])
    assert seen == {False}
    assert {own.fp32_precision for own in kinds} == {"tf32"}


def test_a_layer_is_spared_from_autocast_and_the_next_is_not(monkeypatch):
    monkeypatch.setitem(precision._KEPT_IN_FP32, ("cpu", "bf16"), nn.ConvTranspose3d)
    model, found = nn.Sequential(nn.Linear(2, 2), nn.ConvTranspose3d(1, 1, 1), nn.Linear(2, 2)), []
    precision.spare_from_autocast(model, torch.device("cpu"), "bf16")
    for layer in model:
        layer.register_forward_hook(lambda layer, inputs, output: found.append(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        model(torch.ones(1, 1, 2, 2, 2))
    assert found == [torch.bfloat16, torch.float32, torch.bfloat16]


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_batch_norm_on_mps_never_meets_channels_last(prepared, device):
    context, seen = prepared("images").context(), []
    model = context.new_model()
    devices.avoid_wrong_gradients(model, torch.device(device))
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.register_forward_hook(lambda _, given, __: seen.append(given[0].is_contiguous()))
    model(context.loader().micro_batches(0)[0].batch)
    assert all(seen) == (device == "mps")
