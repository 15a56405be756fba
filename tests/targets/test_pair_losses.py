from functools import partial

import numpy as np
import pytest
import torch

from stagework.store.columns import Table
from stagework.targets.identities import pair_losses as metric_learning

TRIPLET = partial(metric_learning.triplet, margin=0.5)


def test_partners_are_another_of_the_same_and_one_of_any_other():
    rng = np.random.default_rng(0)
    table, rows = Table({"identity": np.array([7, 3, 7, 9, 3, 7])}), np.arange(6).repeat(100)
    positive, negative = metric_learning.partners(table, rows, rng.random((600, 2)))
    assert (set(positive[rows == 0]), set(negative[rows == 0]), set(positive[rows == 3])) == (
        {2, 5},
        {1, 3, 4},
        {3},
    )
    assert (table["identity"][negative] != table["identity"][rows]).all()


def test_pair_losses_by_hand():
    embeddings = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.8]])  # squared distances 2 and 0.8
    assert metric_learning.drawn(TRIPLET, embeddings, 1).item() == pytest.approx(1.7)
    contrastive = partial(metric_learning.contrastive, margin=1.5)
    assert metric_learning.drawn(contrastive, embeddings, 1).item() == pytest.approx(
        (2 / 2 + (1.5 - 0.8**0.5) ** 2 / 2) / 2
    )


@pytest.mark.parametrize("hardest", [False, True])
def test_mining_by_its_definition(hardest):
    embeddings = torch.nn.functional.normalize(
        torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    )
    identity, distances, expected = (
        torch.arange(12) % 3,
        torch.cdist(embeddings, embeddings) ** 2,
        [],
    )
    for row, person in zip(distances, identity, strict=True):
        positive, negatives = row[identity == person].max(), row[identity != person]
        negative = min(negatives[hardest | (negatives > positive)], default=negatives.max())
        expected.append(max(float(positive - negative) + 0.5, 0))
    assert metric_learning.mined(
        TRIPLET, embeddings, identity, 12, hardest
    ).tolist() == pytest.approx(expected, abs=1e-5)
