"""Check that a device answers as the CPU does, and resumes exactly, in each precision."""

import contextlib
import io
import tempfile
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from stagework.core.errors import StageworkError
from stagework.devices.precision import without_tf32
from stagework.devices.setup import choose_device
from stagework.evaluation.scoring import score_rows
from stagework.layers.common import Dropout
from stagework.training.step import TrainStep
from tests.encoders import use_encoder
from tests.projects import PREPARATION, SMALL, Project
from tests.toys import TOY_MODELS, use_toy
from tests.training.breaking import Killed, break_off, kill, resume

CASES = {
    **{task: {"task": task} for task in SMALL},
    "text, LSTM": {"task": "text", "model": "esim"},
    "volumes, classes": {"task": "volumes", "data": "data/raw/scans.npz", "batch_size": 8},
    "text, finetune": {"kind": "sentence", "pairs": True, "model": "finetune"},
    "text, 512 tokens": {"kind": "long", "model": "finetune", "tasks.text.chunk.max_tokens": 512},
    "text, lora": {"kind": "bert", "model": "lora"},
    "images, finetune": {"kind": "dinov2", "model": "finetune", "tasks.images.normalise.size": 24},
    **{f"{case[0]}, {case[2]}": {"toy": case} for case in TOY_MODELS},
}
PRECISIONS = ("fp32", "bf16", "fp16")
STEPS, KILLED_AT = 24, 11
# Rounding in fp32 gives about a hundredth of the first two, and TF32 gives more than they allow.
MOST_SCORE_GAP, MOST_GRADIENT_GAP, MOST_LOSS_GAP = 1e-4, 1e-3, 0.1
FAILED = "FAILED"


def _prepared(root: Path, settings: dict) -> Project:
    project = Project.create(root)
    if "kind" in settings:
        use_encoder(project, **settings)
    elif "toy" in settings:
        use_toy(project, *settings["toy"])
    else:
        rng, labels = np.random.default_rng(0), np.arange(60) % 2
        scans = rng.normal(100, 20, (60, 12, 12, 12)) + 30 * labels[:, None, None, None]
        np.savez(root / "data/raw/scans.npz", images=scans.astype(np.uint8), labels=labels)
        project.set({"data": "toy", **SMALL[settings["task"]], **settings})
    limits = {"max_steps": STEPS, "checkpoint_every_steps": 4, "early_stopping": "none"}
    project.set({"epochs": 100, **{f"train.{name}": value for name, value in limits.items()}})
    return project.run(*PREPARATION, "baseline")


def _gap(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _measured(project: Project, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the trained model's loss on each validation row, and its gradient on one batch."""
    with contextlib.chdir(project.root):
        context = project.context(device)
        model, loader = context.new_model(), context.loader()
    model.load_state_dict(project.weights("last"), strict=False)  # which has no encoder
    losses = score_rows(context.learner, model, context.chunks["valid"], measures={})["loss"]
    for layer in model.train().modules():
        if isinstance(layer, Dropout):  # each device draws its own masks
            layer.rate = 0
    step = TrainStep(context.settings, context.learner, model, device, context.group)
    with without_tf32():
        step.backward(0, loader.micro_batches(0), loader.batch_size(0))
    gradients = [
        weight.grad.flatten().cpu() for weight in model.parameters() if weight.grad is not None
    ]
    return torch.tensor(losses), torch.cat(gradients)


def _verdict(text: str, is_sound: bool) -> str:
    return text if is_sound else f"{FAILED}: {text}"


def _agreement(project: Project) -> str:
    project.set({"train.precision": "fp32"}).run("train")
    sides = (_measured(project, device) for device in (choose_device(), torch.device("cpu")))
    scores, gradients = map(_gap, *sides)
    is_sound = scores <= MOST_SCORE_GAP and gradients <= MOST_GRADIENT_GAP
    return _verdict(f"scores {scores:.0e}, gradients {gradients:.0e}", is_sound)


def _precision(project: Project, precision: str, losses: dict[str, float]) -> str:
    """Check the loss and resuming."""
    try:
        unbroken = project.set({"train.precision": precision}).run("train").outputs()
    except StageworkError as error:
        if not str(error).startswith("train.precision"):
            raise
        return "not offered by this device"
    losses[precision] = mean(project.curves()["train_loss"].dropna())
    gap = abs(losses[precision] - losses["fp32"]) / max(abs(losses["fp32"]), 1)
    break_off(project, TrainStep, "update", KILLED_AT, kill, Killed)
    is_exact = resume(project).outputs() == unbroken
    text = f"loss {losses[precision]:.3f}, resume {'exact' if is_exact else 'differs'}"
    is_promised = choose_device().type != "mps"
    # The loss scaler skips its first steps while it looks for a scale, so fp16 starts late.
    is_near = gap <= MOST_LOSS_GAP * (3 if precision == "fp16" else 1)
    return _verdict(text, (is_exact or not is_promised) and is_near)


def _attempt(check: Callable[[], str]) -> str:
    try:
        return check()
    except Exception as error:  # the other checks must still be made
        traceback.print_exc()
        return f"{FAILED}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def check_case(name: str, precisions: tuple[str, ...] = PRECISIONS) -> dict[str, str]:
    """Run each check, and fail on any operation that torch says is not deterministic."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(record=True, action="default") as caught,
    ):
        project, losses = _prepared(Path(folder), CASES[name]), {}
        checks = {"Gap to the CPU": partial(_agreement, project)}
        checks |= {
            precision: partial(_precision, project, precision, losses) for precision in precisions
        }
        verdicts = {title: _attempt(check) for title, check in checks.items()}
    risks = {
        str(warning.message)[:60] for warning in caught if "deterministic" in str(warning.message)
    }
    return verdicts | {"Warnings": _verdict("; ".join(sorted(risks)), not risks)}
