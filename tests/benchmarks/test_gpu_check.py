"""The GPU check's logic, with the CPU as the device. Each verdict must be able to fail."""

import itertools
import warnings

import pytest
import torch

from benchmarks import device_checks
from benchmarks.device_checks import FAILED, check_case
from stagework.training import step
from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow


def test_it_writes_one_file_with_verdicts_and_ratios(tmp_path):
    options = f"--only ^images$ --steps 12 --scale 0.05 --output {tmp_path}/check.md"
    Project(REPOSITORY).shell(f"python -m benchmarks.gpu_check {options}")
    written = (tmp_path / "check.md").read_text()
    assert written.count("resume exact") == 3
    assert "Times tuned Lightning" in written
    assert "0 checks failed" in written


def test_it_refuses_to_pass_without_a_gpu():
    command = "env -u STAGEWORK_DEVICE CUDA_VISIBLE_DEVICES= python -m benchmarks.gpu_check"
    if torch.backends.mps.is_available():
        pytest.skip("MPS cannot be hidden")
    assert "there is no GPU" in Project(REPOSITORY).shell(command, fails=True)


def test_a_device_that_draws_other_numbers_fails_the_resume(monkeypatch):
    seeds = itertools.count()
    monkeypatch.setattr(step, "seed_torch", lambda *_: torch.manual_seed(next(seeds)))
    found = check_case("text", ("fp32",))
    assert not found["Gap to the CPU"].startswith(FAILED)
    assert found["fp32"].startswith(FAILED)
    assert found["fp32"].endswith("resume differs")


def test_a_warning_of_an_unrepeatable_operation_fails(monkeypatch):
    monkeypatch.setattr(
        step, "seed_torch", lambda *_: warnings.warn("non-deterministic", stacklevel=1)
    )
    assert check_case("text", ())["Warnings"] == f"{FAILED}: non-deterministic"


def test_a_device_that_rounds_like_tf32_fails_the_agreement(monkeypatch):
    measured, sides = device_checks._measured, iter([1 + 2**-10, 1])

    def rounded(*given):
        losses, gradients = measured(*given)
        return losses * next(sides), gradients

    monkeypatch.setattr(device_checks, "_measured", rounded)
    assert check_case("text", ())["Gap to the CPU"].startswith(f"{FAILED}: scores 1e-03")
