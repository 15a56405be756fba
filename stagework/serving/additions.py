"""Load a project's losses, measures, augmentations and callbacks from `custom/additions/`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import tested_measures
from stagework.task import Additions, Batch, Learner, Objective

_PARTS = ("loss", "measure", "augment", "Callback")


def load_additions(learner: Learner[Any], files: Iterable[Path]) -> Additions:
    """Run the files, and register what each defines under the file's name."""
    additions = Additions()
    for path in files:
        module, name = registry.run_file(path), path.stem
        loss, measure, augment, callback = (getattr(module, part, None) for part in _PARTS)
        if not (loss or measure or augment or callback):
            raise StageworkError(
                f"{path} must define loss, measure, augment or Callback. "
                "docs/extending.md has an example of each."
            )
        if (loss and name in learner.objectives()) or (
            measure and name in ("loss", *tested_measures(learner))
        ):
            raise StageworkError(f"{path}: the task has its own '{name}'. Rename the file.")
        if loss:
            additions.objectives[name] = Objective(_checked_loss(loss, path, learner))
        if measure:
            is_plain, maximise = not isinstance(measure, Measure), getattr(module, "maximise", True)
            additions.measures[name] = Measure(measure, maximise) if is_plain else measure
        if augment:
            additions.augmentations.append(_checked_augment(augment, path))
        if callback:
            additions.callbacks[name] = callback
    return additions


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
        if not isinstance(changed := augment(dict(batch)), dict):
            raise StageworkError(f"{path}: augment must return the batch, or its changed entries.")
        return batch | changed

    return augmented
