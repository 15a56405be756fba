"""The sample that describes the training data is read without mapping the whole file."""

import numpy as np

from stagework.inputs import drift
from stagework.store.columns import Table


def test_scattered_rows_are_read_in_blocks_and_come_out_whole(monkeypatch):
    texts = [f"é{number}" for number in range(1000)]
    examples = Table({"text": texts, "number": np.arange(1000)}, {"pairs": False})
    rows, releases = np.arange(0, 1000, 7), []
    monkeypatch.setattr(drift, "_MOST_BYTES", examples.nbytes // 10)
    monkeypatch.setattr(examples, "release", lambda: releases.append(True))
    sample = drift._sample(examples, rows)
    assert (list(sample["text"]), list(sample["number"])) == (texts[::7], list(rows))
    assert (sample.meta, len(releases) >= 10) == (examples.meta, True)
