import numpy as np
import pytest

from stagework.devices.chunks import Chunks
from stagework.training.loader import Sampler
from tests.projects import TASKS, same_weights


@pytest.mark.parametrize("bucketed", [False, True])
def test_each_epoch_has_every_row_once_and_any_step_can_be_sought(bucketed):
    rows, lengths = np.arange(0, 2000, 2), np.random.default_rng(0).integers(1, 50, 2000)

    def order(seed=3):
        return Sampler(rows, lengths if bucketed else None, 16, seed)

    steps = [batch.tolist() for batch in map(order().at, range(126))]
    for epoch in (steps[:63], steps[63:]):
        assert sorted(row for batch in epoch for row in batch) == rows.tolist()
    assert steps[:63] != steps[63:]
    assert order().at(100).tolist() == steps[100] != order(seed=4).at(100).tolist()
    assert (np.mean([np.ptp(lengths[batch]) for batch in steps]) < 3) == bucketed


@pytest.mark.parametrize("task", TASKS)
def test_resident_and_prefetched_batches_equal_plain_ones(prepared, task):
    context = prepared(task).context()
    plain, other = context.loader(), context.loader()
    other.chunks = Chunks(plain.chunks.table, context.device, resident=True)
    other.prefetch()
    for step in (0, 1, 2, 9, 10):
        assert same_weights(other.micro_batches(step)[0].batch, plain.whole(step))
