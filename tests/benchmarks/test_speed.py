"""That the benchmark runs and counts rightly. Its timings are not judged here."""

import re

import pytest
import torch

from benchmarks.arithmetic import count_operations
from tests.projects import REPOSITORY, Project


@pytest.mark.slow
def test_every_contender_runs():
    command = "python -m benchmarks.speed orchestration --scale 0.1 --steps 30 --repeats 1"
    output = Project(REPOSITORY).shell(command)
    rows = (
        re.search(rf"^{name} .*\) +([\d.]+) \(", output, re.M)
        for name in ("stagework", "Lightning")
    )
    ours, theirs = (float(row[1]) for row in rows)
    assert ours > 0.3
    assert abs(ours - theirs) < 0.05
    assert "Geometric mean" in output


def test_an_lstm_counts_its_two_products_forwards_and_twice_backwards():
    layer, batch = torch.nn.LSTM(6, 8), {"inputs": torch.ones(5, 3, 6, requires_grad=True)}
    counted = count_operations(lambda batch: layer(batch["inputs"])[0].sum(), [batch, batch])
    assert counted == 2 * (5 * 3) * 3 * 2 * (4 * 8) * (6 + 8)
