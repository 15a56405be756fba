"""Melodies with the cues for each step. Nothing is fitted: `ingest` has moved them all to C."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagework import task
from stagework.store.columns import Ragged, Table
from stagework.store.normaliser import Normaliser
from stagework.tasks.melody.encoding.cues import cues_of
from stagework.tasks.melody.settings import Settings

_MELODIES_AT_ONCE = 256  # their memory fits the processor's cache


class Encoder(task.Encoder[Settings]):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        return Normaliser()

    def encoding(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        return _encode


def _encode(block: Table) -> dict[str, Any]:
    cues = []
    for first in range(0, len(block), _MELODIES_AT_ONCE):
        rows = np.arange(first, min(first + _MELODIES_AT_ONCE, len(block)))
        index, real = block["events"].grid(rows)
        cues.append(cues_of(block["events"].values[index], block["bars"].values[index])[real])
    return {
        "events": block["events"],
        "cues": Ragged(np.concatenate(cues), block["events"].offsets),
    }
