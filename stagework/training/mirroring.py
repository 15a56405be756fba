"""Decide on the validation split whether training should mirror its inputs.

A mirror helps on many small sets, and ruins a label such as left or right. So the first run does
not mirror. A second run uses the mirrors that the first model's answers survive, and is kept only
if it validates better.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from stagework.config.settings import Settings
from stagework.config.train import AugmentSettings
from stagework.evaluation.loss import Loss
from stagework.evaluation.scoring import map_batches
from stagework.training.context import RunContext

_STANDARD_ERRORS = 3  # by which a mirror must raise the loss to count as harmful


def augmentation_in_force(context: RunContext) -> AugmentSettings | None:
    """Return the complete augmentation settings, or None if the task does not augment."""
    if (augmentation := context.learner.augmentation) is None:
        return None
    off = AugmentSettings(
        scale=0, rotation=0, shear=0, shift=0, reflect=[], swap_axes=False, brightness=0
    )
    return off if context.learner.embeddings_suffice else augmentation.settings.over(off)


def describe(augment: AugmentSettings) -> str:
    used = [f"{name} {value}" for name, value in augment.model_dump().items() if value]
    return ", ".join(used) or "none"


def is_left_open(context: RunContext) -> bool:
    """Whether the task could mirror, and the settings do not say whether it should."""
    augmentation = context.learner.augmentation
    return (
        augmentation is not None
        and bool(augmentation.possible_mirrors.reflect)
        and not (context.learner.embeddings_suffice or context.continuation)
        and augmentation.settings.leaves_mirroring_open
    )


def with_harmless_mirrors(context: RunContext, model: nn.Module) -> Settings[Any] | None:
    """Return the settings for a second run, or None if every mirror raises the model's loss."""
    learner, valid = context.learner, context.chunks["valid"]
    assert learner.augmentation
    axes, possible = learner.augmentation.spatial_axes, learner.augmentation.possible_mirrors
    loss = Loss(learner)

    def losses(change: Callable[[Tensor], Tensor]) -> np.ndarray:
        def compute(rows: np.ndarray) -> dict[str, Tensor]:
            batch = learner.batch(valid, rows, None)
            # A mask has the spatial axes too, and moves with its scan.
            batch |= {name: change(value) for name, value in batch.items() if value.ndim > axes}
            return {"loss": loss.per_example(model(batch), batch).sum(0)}

        results = map_batches(learner, valid, learner.rows(valid.table), compute, context.group)
        return results["loss"]

    def is_harmless(change: Callable[[Tensor], Tensor]) -> bool:
        rise = losses(change) - plain
        return bool(rise.mean() <= _STANDARD_ERRORS * rise.std() / np.sqrt(len(rise)))

    plain = losses(lambda values: values)
    reflect = [
        axis
        for axis in possible.reflect or []
        if is_harmless(partial(Tensor.flip, dims=[axis - axes]))
    ]
    # Swapping axes mirrors too, and turns any axis into any other.
    swaps = possible.swap_axes and len(reflect) == axes
    swaps = swaps and is_harmless(lambda values: values.movedim(-1, -axes))
    chosen = {"train.augment.reflect": reflect, "train.augment.swap_axes": bool(swaps)}
    return context.settings.with_values(chosen) if reflect else None
