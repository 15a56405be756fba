import torch

from stagework.layers.common import BatchNorm


def test_batch_norm_is_torchs_and_takes_a_batch_of_one():
    values, ours = torch.randn(5, 3, 4, 4), BatchNorm(3)
    assert torch.equal(ours(values), torch.nn.BatchNorm2d(3)(values))
    assert torch.equal(ours(values[:1, :, 0, 0]), ours.eval()(values[:1, :, 0, 0]))
