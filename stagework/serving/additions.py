"""Load a project's losses, measures, augmentations and callbacks from `custom/additions/`."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.config.custom_settings import supplied
from stagework.config.settings import flattened
from stagework.core.errors import StageworkError, choices
from stagework.core.hashing import stable_hash
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import tested_measures
from stagework.task import Additions, Batch, Learner, Objective

_PARTS = ("loss", "measure", "augment", "Callback")
_EVENTS = ("on_start", "on_step", "on_validation", "on_end", "on_test")


@dataclass
class RunView:
    """What a callback sees of the run."""

    id: str  # the same after a resume, and in `on_test`
    settings: dict[str, Any]  # by dotted keys
    model: nn.Module
    is_main: bool = True


def call_on_test(
    additions: Additions, card: dict[str, Any], model: nn.Module, measures: dict[str, float]
) -> None:
    """Hand the test measures to the callbacks. A model that took no steps has no run's id."""
    run_id = card.get("run_id") or f"{stable_hash(repr(card)):016x}"
    for make in additions.callbacks.values():
        if hasattr(make.func, "on_test"):
            make().on_test(RunView(run_id, flattened(card["settings"]), model), dict(measures))


def load_additions(learner: Learner[Any], files: Iterable[Path]) -> Additions:
    """Run the files, and register what each defines under the file's name."""
    additions = Additions()
    for path in files:
        module, name = registry.run_file(path), path.stem
        loss, measure, augment, callback = (getattr(module, part, None) for part in _PARTS)
        if not (loss or measure or augment or callback):
            raise StageworkError(
                f"{path} must define loss, measure, augment or Callback, as in docs/extending.md. "
                "Name an optimiser's file in train.optimiser, and a scheduler's in train.schedule."
            )
        bound = partial(supplied, settings=vars(learner.settings.custom).get(name))
        if (loss and name in learner.objectives()) or (
            measure and name in ("loss", *tested_measures(learner))
        ):
            raise StageworkError(f"{path}: the task has its own '{name}'. Rename the file.")
        if loss:
            additions.objectives[name] = Objective(_checked_loss(bound(loss), path, learner))
        if measure:
            is_plain, maximise = not isinstance(measure, Measure), getattr(module, "maximise", True)
            additions.measures[name] = Measure(bound(measure), maximise) if is_plain else measure
        if augment:
            additions.augmentations.append(_checked_augment(bound(augment), path))
        if callback:
            _check_events(callback, path)
            additions.callbacks[name] = bound(callback)
    return additions


def _check_events(callback: type, path: Path) -> None:
    for event in dir(callback):
        if event.startswith("on_") and event not in _EVENTS:
            raise StageworkError(
                f"the Callback of {path.name} has a method {event}, which is never called. "
                + choices(event, _EVENTS)
            )


def _checked_loss(
    loss: Callable[[Any, Batch], Tensor], path: Path, learner: Learner[Any]
) -> Callable[[Any, Batch], Tensor]:
    def of_one_model(outputs: Any, batch: Batch) -> Tensor:
        values = loss(outputs, batch)
        if not isinstance(values, Tensor) or values.ndim != 1:
            returned = (
                f"the shape {list(values.shape)}" if hasattr(values, "shape") else repr(values)
            )
            raise StageworkError(
                f"{path}: loss must return one value for each example, and it returned {returned}. "
                "Give torch's losses reduction='none'."
            )
        return values

    def compute(outputs: Any, batch: Batch) -> Tensor:
        members = learner.custom_loss_inputs(outputs, batch)
        return torch.stack([of_one_model(member, batch) for member in members]).mean(0)

    return compute


def _checked_augment(augment: Callable[[Batch], Batch], path: Path) -> Callable[[Batch], Batch]:
    def augmented(batch: Batch) -> Batch:
        seed = stable_hash(torch.initial_seed(), path.stem)  # torch is seeded for each batch
        random.seed(seed)
        np.random.seed(seed % 2**32)
        device = next(value.device for value in batch.values() if isinstance(value, Tensor))
        generator = torch.Generator(device).manual_seed(seed)
        if not isinstance(changed := supplied(augment, generator=generator)(dict(batch)), dict):
            raise StageworkError(f"{path}: augment must return the batch, or its changed entries.")
        return batch | changed

    return augmented
