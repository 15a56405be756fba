"""The ways around faults of GPUs and their drivers, as far as a CPU can show them."""

import warnings
from functools import cache

import pytest
import torch
from torch import nn

from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.devices import precision
from stagework.devices import setup as devices
from stagework.evaluation.scoring import score_rows


def test_torchs_warning_about_the_driver_reaches_the_user(monkeypatch):
    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.delenv("STAGEWORK_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.warns(UserWarning, match="too old"):
        assert devices.choose_device().type != "cuda"


def test_a_gpu_without_kernels_is_passed_over_unless_it_was_asked_for(monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.delenv("STAGEWORK_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(devices, "_usable", cache(devices._usable.__wrapped__))
    assert devices.choose_device() == devices.choose_device() == torch.device("cpu")
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("no kernel image")) == ("", 1)
    monkeypatch.setenv("STAGEWORK_DEVICE", "cuda")
    with pytest.raises(StageworkError, match="no kernel image"):
        devices.choose_device()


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
