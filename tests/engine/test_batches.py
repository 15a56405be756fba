import numpy as np
import pytest
import torch

from stagework.engine.batches import Chunks, Order
from stagework.engine.layers import BatchNorm
from tests.projects import TASKS, same_weights


@pytest.mark.parametrize("bucketed", [False, True])
def test_each_epoch_has_every_row_once_and_any_step_can_be_sought(bucketed):
    rows, lengths = np.arange(0, 2000, 2), np.random.default_rng(0).integers(1, 50, 2000)

    def order(seed=3):
        return Order(rows, lengths if bucketed else None, 16, seed)

    steps = [batch.tolist() for batch in map(order().at, range(126))]
    for epoch in (steps[:63], steps[63:]):
        assert sorted(row for batch in epoch for row in batch) == rows.tolist()
    assert steps[:63] != steps[63:]
    assert order().at(100).tolist() == steps[100] != order(seed=4).at(100).tolist()
    assert (np.mean([np.ptp(lengths[batch]) for batch in steps]) < 3) == bucketed


@pytest.mark.parametrize("task", TASKS)
def test_resident_and_prefetched_batches_equal_plain_ones(prepared, task):
    job = prepared(task).job()
    plain, other = job.feed(), job.feed()
    other.chunks = Chunks(plain.chunks.table, job.device, resident=True)
    other.prefetch()
    for step in (0, 1, 2, 9, 10):
        assert same_weights(other.parts(step)[0].batch, plain.whole(step))


def test_batch_norm_is_torchs_and_takes_a_batch_of_one():
    values, ours = torch.randn(5, 3, 4, 4), BatchNorm(3)
    assert torch.equal(ours(values), torch.nn.BatchNorm2d(3)(values))
    assert torch.equal(ours(values[:1, :, 0, 0]), ours.eval()(values[:1, :, 0, 0]))
