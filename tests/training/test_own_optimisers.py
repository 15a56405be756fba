"""Any of torch's optimisers and schedulers, and a project's own."""

import math
import shutil

import pytest
import torch
from torch.optim import lr_scheduler

from stagework.core.errors import Paused, StageworkError
from stagework.devices.setup import seed_torch
from stagework.training.checkpoint.files import read_checkpoint
from stagework.training.step import TrainStep
from tests.projects import REPOSITORY, same_weights
from tests.training.breaking import Killed, break_off, kill, resume, terminate
from tests.training.test_continuing import GO_ON, keep
from tests.training.test_controls import PLAIN

# It keeps a running value in its groups, as Prodigy does, and has groups of its own making.
TIRING = """
import torch
from stagework import toolkit

class Settings(toolkit.Section):
    fatigue: float = 0.9

class Tiring(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            group["strength"] *= group["fatigue"]
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.grad *= group["strength"]
        super().step()

def optimiser(model, lr, settings):
    first, *rest = (weight for weight in model.parameters() if weight.requires_grad)
    more = {"strength": 1.0, "fatigue": settings.fatigue}
    return Tiring([{"params": [first], "lr": lr / 2, **more}, {"params": rest, **more}], lr, 0.9)
"""
STOP_AFTER_ONE = (TrainStep, "update", 2, kill, Killed)
PLATEAU = {"name": "ReduceLROnPlateau", "patience": 1, "threshold": 9}  # which nothing beats


@pytest.fixture
def text(text):
    shutil.copytree(REPOSITORY / "docs/examples/additions", "custom/additions")
    text.write("custom/additions/tiring.py", TIRING)
    return text.set({**PLAIN, "model": "bag", "train.early_stopping": "none"})


def textbook(project, make, steps, interval=1):
    """The weights after a plain loop on the same batches. `make` gives the scheduler."""
    context = project.context()
    model, loader = context.new_model(), context.loader()
    scheduler = make([weight for weight in model.parameters() if weight.requires_grad])

    def closure():
        batch = loader.whole(step)
        seed_torch(context.device, context.settings.seed, step, 0)
        model.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(batch), batch["label"])).backward()
        return loss.detach()

    for step in range(steps):
        scheduler.optimizer.step(closure)
        if (step + 1) % interval == 0:
            scheduler.step()
    return model.state_dict()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        *((name, {}) for name in ("RAdam", "NAdam", "ASGD", "Rprop", "Adafactor")),
        ("LBFGS", {"max_iter": 3}),
    ],
)
def test_any_optimiser_of_torch_matches_a_textbook_loop(text, name, options):
    trained = text.train({"train.optimiser": {"name": name.lower(), **options}})

    def make(weights):
        optimiser = getattr(torch.optim, name)(weights, lr=0.01, **options)
        return lr_scheduler.ConstantLR(optimiser, 1)

    assert same_weights(trained, textbook(text, make, 10), atol=2e-5)


@pytest.mark.parametrize(
    ("schedule", "kind", "arguments", "interval"),
    [
        ("onecycle", "OneCycleLR", (0.01, 30), 1),
        ({"name": "OneCycleLR", "max_lr": 0.1}, "OneCycleLR", (0.1, 30), 1),
        ({"name": "StepLR", "step_size": 1}, "StepLR", (1,), 10),
        ({"name": "StepLR", "step_size": 7, "every": "step"}, "StepLR", (7,), 1),
        ("CosineAnnealingLR", "CosineAnnealingLR", (3,), 10),
        ({"name": "CyclicLR", "base_lr": 0.001}, "CyclicLR", (0.001, 0.01), 1),
        ("inverse_root", "LambdaLR", (lambda n: min((n + 1) / 3, (3 / (n + 1)) ** 0.5),), 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scheduler_matches_a_textbook_loop(text, schedule, kind, arguments, interval):
    optimiser = {"name": "sgd", "momentum": 0.9}
    trained = text.train({"train.optimiser": optimiser, "train.schedule": schedule, "epochs": 3})

    def make(weights):
        return getattr(lr_scheduler, kind)(torch.optim.SGD(weights, 0.01, 0.9), *arguments)

    assert same_weights(trained, textbook(text, make, 30, interval), atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"train.schedule": "OneCycleLR", "train.plateau_patience": 1, "train.min_delta": 9},
        {"train.schedule": PLATEAU},
        {"train.schedule": {"name": "MultiStepLR", "milestones": [1, 4]}},
        {"train.optimiser": "lion", "train.schedule": "inverse_root"},
        {"train.optimiser": "tiring", "custom.tiring.fatigue": 0.95, "train.schedule": "onecycle"},
        {"train.optimiser": {"name": "lbfgs", "max_iter": 2, "history_size": 3}},
    ],
    ids=str,
)
def test_their_state_resumes_exactly(text, settings):
    text.set({**settings, "epochs": 5, "train.checkpoint_every_steps": 10})
    unbroken = text.run("train").outputs()
    break_off(text, TrainStep, "update", 24, terminate, Paused)
    break_off(text, TrainStep, "update", 9, kill, Killed)  # its checkpoint precedes a validation
    assert resume(text, step=30).outputs() == unbroken


def test_a_plateau_lowers_the_rate_also_in_a_continued_run(text):
    whole = text.train({"train.schedule": PLATEAU, "epochs": 6})
    assert list(text.curves()["lr"]) == pytest.approx([1e-2] * 3 + [1e-3] * 2 + [1e-4])
    text.train({"epochs": 4})
    keep()
    assert same_weights(text.train({**GO_ON, "epochs": 6}), whole)


def test_the_examples_optimiser_steps_by_the_sign_and_is_saved_with_the_model(text):
    before = text.context().new_model().state_dict()
    after = text.train({"train.optimiser": "lion", "train.max_steps": 1})
    moves = torch.cat([(after[name] - before[name]).abs().flatten() for name in before])
    assert {round(move, 5) for move in moves.tolist()} == {0, 0.01}
    assert (text.root / "models/current/best/custom/additions/lion.py").is_file()


def test_groups_keep_their_ratio_under_a_scheduler(text):
    groups = {"match": "bias", "lr": 0.001}
    schedule = {"name": "OneCycleLR", "max_lr": 0.5, "div_factor": 5}
    before = text.context().new_model().state_dict()
    settings = {"train.parameter_groups": groups, "train.schedule": schedule, "train.max_steps": 10}
    break_off(text.set({**settings, "train.checkpoint_every_steps": 1}), *STOP_AFTER_ONE)
    after = read_checkpoint(text.checkpoints()[-1])["model"]
    for name in (name for name in before if not torch.equal(before[name], after[name])):
        step = (after[name] - before[name]).abs().max()  # Adam's first is its learning rate
        assert math.isclose(step, 0.01 if "bias" in name else 0.1, rel_tol=0.01), name


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.optimiser": "adamm"}, "no optimiser 'adamm'.*Did you mean 'adam'"),
        ({"train.optimiser": ["adam", "lyon"]}, "no custom/additions/lyon.py"),
        ({"train.optimiser": {"name": "sgd", "momentun": 0.9}}, "Did you mean 'momentum'"),
        ({"train.optimiser": {"name": "adam", "betas": [2, 2]}}, "adam cannot be built: Invalid"),
        ({"train.optimiser": {"name": "rprop", "weight_decay": 1}}, "no weight decay"),
        ({"train.optimiser": "focal"}, "focal.py must define 'optimiser'"),
        ({"train.optimiser": "tiring", "train.parameter_groups": {"match": "bias"}}, "ignore them"),
        ({"train.additions": "lion"}, "Name an optimiser's file in train.optimiser"),
        ({"train.schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"train.schedule": "StepLR"}, "StepLR cannot be built.*step_size"),
        ({"train.schedule": {**PLATEAU, "mode": "min"}}, "its mode must be 'max'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_before_any_step(text, monkeypatch, settings, cause):
    monkeypatch.setattr(TrainStep, "backward", lambda *_: pytest.fail("it trains"))
    with pytest.raises(StageworkError, match=cause):
        text.train(settings)
