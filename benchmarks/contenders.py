"""The ways to train that the benchmark compares. Each runs in a fresh process, in the project."""

import contextlib
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks import stock
from stagework.config.settings import load_settings
from stagework.core import paths
from stagework.core.log import VERBOSE
from stagework.devices.setup import choose_device, set_up
from stagework.evaluation.loss import Loss
from stagework.evaluation.scoring import score_rows
from stagework.project.stage_inputs import StageInputs
from stagework.serving.card import WEIGHTS
from stagework.serving.weights import Weights, read_weights
from stagework.training.context import RunContext
from stagework.training.distributed.process_group import ProcessGroup
from stagework.training.optimisers import build_optimisers
from stagework.training.parameter_groups import ParameterGroup
from stagework.training.run import train
from stagework.training.schedules import rate_factor

WARM_UP = 4  # steps that are not timed


@dataclass
class Outcome:
    examples_per_second: float
    quality: float | None  # the headline measure on the validation split
    waiting: float | None  # the share of the time spent on making batches


class Trial:
    """What every contender starts from, and the one clock that times them all."""

    def __init__(self) -> None:
        self.settings, self.device = load_settings(), choose_device()
        self.context = RunContext.open(self.settings, self.device, ProcessGroup())
        self.steps, self.sampler = self.settings.train.max_steps, self.context.loader().sampler
        self.stock = stock.of_task(self.settings.task)
        self.sizes = [len(self.sampler.at(step)) for step in range(self.steps)]
        self.waiting: float | None = None
        self.times: list[float] = []

    def tick(self, *_: object) -> None:
        if self.device.type != "cpu" and len(self.times) + 1 in (WARM_UP, self.steps):
            torch.accelerator.synchronize()
        self.times.append(time.perf_counter())

    def examples_per_second(self) -> float:
        assert len(self.times) == self.steps, "the contender did not take every step"
        return sum(self.sizes[WARM_UP:]) / (self.times[-1] - self.times[WARM_UP - 1])

    def stock_model(self) -> nn.Module:
        model = self.stock.Model(self.context.learner).to(self.device)
        model.load_state_dict(self.context.new_model().state_dict())
        return model

    def stock_examples(self, augment: bool = True) -> torch.utils.data.Dataset:
        return self.stock.Examples(
            self.context.learner, self.context.chunks["train"].table, augment
        )

    def rate_factor(self, step: int) -> float:
        settings, per_epoch = self.settings, self.sampler.steps_per_epoch
        return rate_factor(settings.train, settings.lr, step, per_epoch, self.steps)

    def quality(self, weights: Weights) -> float:
        """One scorer for all: the weights go into stagework's model."""
        model, learner = self.context.new_model(), self.context.learner
        model.load_state_dict(weights)
        name, measure = next(iter(learner.measures().items()))
        results = score_rows(learner, model, self.context.chunks["valid"], None, {name: measure})
        return float(measure.compute(results))


def stagework(trial: Trial) -> Weights:
    os.environ[VERBOSE] = "1"  # for the line on the time spent waiting for data
    with contextlib.redirect_stdout(io.StringIO()) as log:
        inputs = StageInputs("train")
        train(trial.settings, inputs.files(), inputs.check_unchanged)
    trial.waiting = float(re.findall(r"waiting for data \(([\d.]+)%", log.getvalue())[0]) / 100
    return read_weights(paths.TRAINED_LAST / WEIGHTS)


def _tight_loop(trial: Trial, model: nn.Module, loss: Callable, batches: list) -> Iterator[None]:
    """Pauses after each step."""
    train, parameters = trial.settings.train, list(model.parameters())
    (optimiser,) = build_optimisers(
        model, trial.settings, train.optimiser[0], [ParameterGroup(parameters)]
    )
    rates = [trial.settings.lr * trial.rate_factor(step) for step in range(trial.steps)]
    autocast = torch.autocast(trial.device.type, torch.bfloat16, train.precision == "bf16")
    model.train()
    for batch, rate in zip(batches, rates, strict=True):
        optimiser.zero_grad()
        with autocast:
            value = loss(batch)
        value.backward()
        if train.clip_norm:
            nn.utils.clip_grad_norm_(parameters, train.clip_norm, foreach=True)
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
        yield


def own_loss(trial: Trial, model: nn.Module) -> Callable:
    objectives = Loss(trial.context.learner)

    def loss(batch: dict) -> torch.Tensor:
        values = objectives.per_example(model(batch), batch).sum(0)
        weight = batch.get("weight")
        return values.mean() if weight is None else values @ weight / weight.sum()

    return loss


def _tight(trial: Trial) -> Iterator[None]:
    """stagework's model on batches made beforehand."""
    model, loader = trial.context.new_model(), trial.context.loader()
    batches = [loader.whole(step) for step in range(trial.steps)]
    return _tight_loop(trial, model, own_loss(trial, model), batches)


def _tight_stock(trial: Trial) -> Iterator[None]:
    """The same loop and rows with stock layers, so that the layers are all that differs."""
    model, examples = trial.stock_model(), trial.stock_examples()
    batches = [
        {
            name: values.to(trial.device)
            for name, values in trial.stock.collate([examples[row] for row in rows]).items()
        }
        for rows in map(trial.sampler.at, range(trial.steps))
    ]
    return _tight_loop(trial, model, model.loss, batches)


def lightning(trial: Trial, workers: int, is_tuned: bool = False) -> Weights:
    from benchmarks.lightning_peer import fit

    return fit(trial, workers, is_tuned)


def run(root: Path, contender: Callable, *arguments: int, scored: bool = True) -> Outcome:
    os.chdir(root)
    trial = Trial()
    with register_optimizer_step_post_hook(trial.tick):
        weights = contender(trial, *arguments)
    quality = trial.quality(weights) if scored else None
    return Outcome(trial.examples_per_second(), quality, trial.waiting)


def speeds_by_workers(root: Path, counts: list[int]) -> dict[int, float]:
    """Lightning's best. The first count is tried again, since it may find the machine cold."""
    speeds = dict.fromkeys(counts, 0.0)
    for workers in [*counts, counts[0]]:
        speed = run(root, lightning, workers, scored=False).examples_per_second
        speeds[workers] = max(speeds[workers], speed)
    return speeds


def in_turns(root: Path) -> list[float]:
    """Examples a second of stagework, the tight loop, and the tight loop with stock layers.

    They take their steps in turn in one process. Between separate runs, a shared machine's
    speed drifts by more than the engine's overhead.
    """
    os.chdir(root)
    trial = Trial()
    set_up(trial.device, trial.settings.train)
    loops, seconds = [_tight(trial), _tight_stock(trial)], [[], [], []]
    last, is_busy = time.perf_counter(), False

    def lap(times: list[float]) -> None:
        nonlocal last
        if trial.device.type != "cpu":
            torch.accelerator.synchronize()
        started, last = last, time.perf_counter()
        times.append(last - started)

    def after_step(*_: object) -> None:
        nonlocal is_busy
        if not is_busy:  # the loops' own optimisers call this too
            is_busy = True
            lap(seconds[0])
            for loop, times in zip(loops, seconds[1:], strict=True):
                next(loop)
                lap(times)
            is_busy = False

    register_optimizer_step_post_hook(after_step)
    stagework(trial)
    return [sum(trial.sizes[WARM_UP:]) / sum(times[WARM_UP:]) for times in seconds]
