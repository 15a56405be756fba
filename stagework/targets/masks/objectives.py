"""Objectives on soft counts of voxels, pixels or words. An example's one label counts as one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stagework.store.identity import OUTLINED, VOID
from stagework.task import Batch, Objective

_SMOOTHING = 1.0
_NEVER = -1e4  # a logit. An infinite one would give NaN where it is multiplied by 0


def _one_hot(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return logits and truth, both shaped (examples, classes, voxels)."""
    logits = logits.float().reshape(*logits.shape[:2], -1)
    if OUTLINED in batch:
        # A structure that nobody outlined in this scan may be anywhere in its background.
        is_merged = ~batch[OUTLINED][..., None]
        others = logits.masked_fill(~is_merged, _NEVER).logsumexp(1, keepdim=True)
        background = torch.logaddexp(logits[:, :1], others)
        logits = torch.cat([background, logits.masked_fill(is_merged, _NEVER)[:, 1:]], 1)
    classes = torch.arange(logits.shape[1], device=logits.device).float()[:, None]
    # In floats throughout, which a CPU vectorises.
    return logits, (batch["label"].reshape(len(logits), 1, -1).float() - classes).eq_(0)


def _on_counts(ratio: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]) -> Objective:
    def compute(outputs: Tensor, batch: Batch) -> Tensor:
        logits, truth = _one_hot(outputs, batch)
        probabilities = logits.softmax(1)
        if VOID in batch:  # such voxels are of no class
            probabilities = probabilities * truth.sum(1, keepdim=True)
        part, whole = ratio((probabilities * truth).sum(2), truth.sum(2), probabilities.sum(2))
        return ((part + _SMOOTHING) / (whole + _SMOOTHING))[:, 1:].mean(1)  # class 0 is background

    return Objective(compute, maximise=True)


# Each gives a ratio's two parts, from the counts of what is right, true and predicted.
RATIOS: dict[str, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    "dice": lambda right, true, predicted: (2 * right, true + predicted),
    "jaccard": lambda right, true, predicted: (right, true + predicted - right),
    "precision": lambda right, true, predicted: (right, predicted),
    "recall": lambda right, true, predicted: (right, true),
}
OVERLAPS = {name: _on_counts(ratio) for name, ratio in RATIOS.items()}


def starting_at_shares(layer: nn.Module, counts: list[int]) -> nn.Module:
    """Set a head's bias to the classes' shares, which saves learning that most is background."""
    sizes = torch.tensor(counts) + 1.0
    layer.bias = nn.Parameter((sizes / sizes.sum()).log())
    return layer


def voxel_xent(outputs: Tensor, batch: Batch, smoothing: float) -> Tensor:
    """Return each scan's mean cross-entropy, weighted by any `class_weights` in the batch."""
    logits, truth = _one_hot(outputs, batch)
    surprise = -logits.log_softmax(1)
    if smoothing:
        counted = (
            batch[OUTLINED][..., None] if OUTLINED in batch else torch.ones_like(truth[..., :1])
        )
        mean = (surprise * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True)
        surprise = torch.lerp(surprise, mean, smoothing)
    weights = batch.get("class_weights", 1)
    return (weights * (truth * surprise).sum(2)).sum(1) / (weights * truth.sum(2)).sum(1).clamp(
        min=1e-12
    )
