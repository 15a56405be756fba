"""Siamese pairs and triplets. A batch's images are its anchors, then positives, then negatives."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stagework.store.columns import Table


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


def _squared_distances(embeddings: Tensor, examples: int) -> tuple[Tensor, Tensor]:
    anchor, positive, negative = embeddings.split(examples)
    return (anchor - positive).square().sum(1), (anchor - negative).square().sum(1)


def contrastive(embeddings: Tensor, examples: int, margin: float) -> Tensor:
    """The contrastive loss, averaged over each anchor's positive and negative pair."""
    same, different = _squared_distances(embeddings, examples)
    return (same + (margin - different.clamp(min=1e-12).sqrt()).relu().square()) / 4


def random_triplet(embeddings: Tensor, examples: int, margin: float) -> Tensor:
    same, different = _squared_distances(embeddings, examples)
    return (same - different + margin).relu()


def mined_triplet(embeddings: Tensor, identity: Tensor, examples: int, margin: float) -> Tensor:
    """The triplet loss with each image's farthest positive and the nearest negative beyond it.

    If no negative is that far, the farthest one serves.
    """
    distances = (2 - 2 * embeddings @ embeddings.T).float()
    is_same = identity[:, None] == identity
    positive = distances.masked_fill(~is_same, 0).amax(1)
    beyond = distances.masked_fill(is_same | (distances <= positive[:, None]), 9).amin(1)
    negative = torch.where(beyond < 9, beyond, distances.masked_fill(is_same, 0).amax(1))
    losses = (positive - negative + margin).relu() * ~is_same.all(1)
    return losses.view(-1, examples).mean(0)
