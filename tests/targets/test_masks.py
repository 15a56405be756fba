import pytest
import torch

from stagework.targets.masks.objectives import OVERLAPS, voxel_xent


def test_objectives_by_hand():
    foreground = torch.tensor([[0.9, 0.5, 0.2]])
    logits, batch = (
        torch.stack([1 - foreground, foreground], 1).log(),
        {"label": torch.tensor([[1, 1, 0]])},
    )
    found = {name: objective.compute(logits, batch).item() for name, objective in OVERLAPS.items()}
    assert found == pytest.approx(
        {"dice": 3.8 / 4.6, "jaccard": 2.4 / 3.2, "precision": 2.4 / 2.6, "recall": 2.4 / 3}
    )
    weights = torch.tensor([1.0, 5])
    expected = torch.nn.functional.cross_entropy(logits, batch["label"], weights)
    assert voxel_xent(logits, {**batch, "class_weights": weights}, 0).item() == pytest.approx(
        expected.item()
    )
