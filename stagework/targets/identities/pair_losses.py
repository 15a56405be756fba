"""Siamese pairs and triplets. A batch's images are its anchors, then positives, then negatives."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stagework.store.columns import Table

# From the squared distances to a positive and to a negative.
PairLoss = Callable[[Tensor, Tensor], Tensor]


@lru_cache(8)
def _by_identity(table: Table) -> tuple[np.ndarray, ...]:
    order = np.argsort(table["identity"], kind="stable")
    _, starts, person, counts = np.unique(table["identity"][order], True, True, True)
    place = np.argsort(order)
    return order, place, starts[person][place], counts[person][place]


def partners(table: Table, rows: np.ndarray, uniform: np.ndarray) -> list[np.ndarray]:
    """Draw for each row a positive (itself if its person has no other row) and a negative."""
    order, *of_row = _by_identity(table)
    place, start, count = (values[rows] for values in of_row)
    positive = start + (place - start + 1 + (uniform[:, 0] * (count - 1)).astype(int)) % count
    negative = (start + count + (uniform[:, 1] * (len(order) - count)).astype(int)) % len(order)
    return [order[positive], order[negative]]


def contrastive(same: Tensor, different: Tensor, margin: float) -> Tensor:
    """Return the contrastive loss, averaged over each anchor's positive and negative pair."""
    return (same + (margin - different.clamp(min=1e-12).sqrt()).relu().square()) / 4


def triplet(same: Tensor, different: Tensor, margin: float) -> Tensor:
    return (same - different + margin).relu()


def drawn(loss: PairLoss, embeddings: Tensor, examples: int) -> Tensor:
    """Return the loss with the positive and the negative that were drawn for each anchor."""
    anchor, positive, negative = embeddings.split(examples)
    return loss((anchor - positive).square().sum(1), (anchor - negative).square().sum(1))


def mined(
    loss: PairLoss, embeddings: Tensor, identity: Tensor, examples: int, hardest: bool
) -> Tensor:
    """Return the loss with each image's farthest positive and a negative from the batch.

    That is the nearest if `hardest`. Else it is the nearest beyond the positive, or the farthest.
    """
    distances = (2 - 2 * embeddings @ embeddings.T).float()
    is_same = identity[:, None] == identity
    positive = distances.masked_fill(~is_same, 0).amax(1)
    passed_over = is_same if hardest else is_same | (distances <= positive[:, None])
    nearest = distances.masked_fill(passed_over, 9).amin(1)
    negative = torch.where(nearest < 9, nearest, distances.masked_fill(is_same, 0).amax(1))
    return (loss(positive, negative) * ~is_same.all(1)).view(-1, examples).mean(0)
