"""Melodies with the cues that a model is given before each step.

The cues follow from the earlier events alone. Nothing is fitted: `ingest` has moved every melody
to C.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagework import task
from stagework.music.melody.data_settings import DataSections
from stagework.music.melody.events import (
    BARS_BACK,
    CUES,
    FIRST_PITCH,
    HOLD,
    LONGEST_BAR,
    NOTHING,
    PHRASE,
    STRENGTHS,
)
from stagework.store.columns import Ragged, Table
from stagework.store.normaliser import Normaliser

_MELODIES_AT_ONCE = 256  # their memory fits the processor's cache


class Preprocessor(task.Preprocessor[DataSections]):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        return Normaliser()

    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        return _transform


def _transform(block: Table) -> dict[str, Any]:
    cues = []
    for first in range(0, len(block), _MELODIES_AT_ONCE):
        rows = np.arange(first, min(first + _MELODIES_AT_ONCE, len(block)))
        index, real = block["events"].grid(rows)
        cues.append(cues_of(block["events"].values[index], block["bars"].values[index])[real])
    return {
        "events": block["events"],
        "cues": Ragged(np.concatenate(cues), block["events"].offsets),
    }


_MEMORY = 512  # steps
_FADE = 0.97  # a step


class Memory:
    """Follows a batch of melodies step by step, for training rows and for generation alike."""

    def __init__(self, melodies: int) -> None:
        # Column d of these compares the present with d + 1 steps earlier.
        self.earlier = np.full((melodies, _MEMORY), NOTHING, np.uint8)
        self.runs = np.zeros((melodies, _MEMORY), np.int16)
        self.likeness = np.zeros((melodies, _MEMORY), np.float32)
        self.pitch = np.full(melodies, NOTHING, np.uint8)
        self.bar_number = np.zeros(melodies, np.int64)

    def keep(self, melodies: np.ndarray) -> None:
        for name, values in list(vars(self).items()):
            setattr(self, name, values[melodies])

    def cues(self, place: np.ndarray, bar_length: np.ndarray) -> np.ndarray:
        """Give the cues for the next step, shaped (melodies, cues)."""
        each = np.arange(len(self.earlier))
        cues: dict[str, np.ndarray] = {
            "previous": self.earlier[:, 0],
            "second_previous": self.earlier[:, 1],
            "pitch": self.pitch,
        }
        for bars in BARS_BACK:
            lag = np.minimum(bars * bar_length, _MEMORY - 1)
            cues[f"event_{bars}"] = self.earlier[each, lag - 1]
            cues[f"repeat_{bars}"] = (self.earlier[each, lag] == self.earlier[:, 0]) & (
                self.earlier[:, 0] != NOTHING
            )
            cues[f"run_{bars}"] = _strength(self.runs[each, lag - 1])
        longest = self.runs.argmax(1)
        cues["event_longest"] = np.where(
            self.runs[each, longest] > 0, self.earlier[each, longest], NOTHING
        )
        cues["run_longest"] = _strength(self.runs[each, longest])
        whole_bars = np.minimum(bar_length[:, None] * np.arange(1, 65), _MEMORY) - 1
        similar = whole_bars[each, np.take_along_axis(self.likeness, whole_bars, 1).argmax(1)]
        cues["event_similar"] = self.earlier[each, similar]
        cues["likeness"] = np.minimum(self.likeness[each, similar] * 0.7, STRENGTHS - 1)
        cues["place"], cues["bar_length"] = np.minimum([place, bar_length], LONGEST_BAR - 1)
        cues["bar_number"] = self.bar_number % PHRASE
        return np.stack([cues[name].astype(np.uint8) for name in CUES], 1)

    def push(self, events: np.ndarray, ends_bar: np.ndarray) -> None:
        same = self.earlier == events[:, None]
        telling = (events != HOLD)[:, None]  # holds agree everywhere, so they count for nothing
        self.runs = np.minimum(self.runs + telling, 1000, dtype=np.int16) * same
        self.likeness = self.likeness * np.float32(_FADE) + (same & telling)
        self.earlier = np.concatenate([events[:, None].astype(np.uint8), self.earlier[:, :-1]], 1)
        self.pitch = np.where(events >= FIRST_PITCH, events, self.pitch)
        self.bar_number = self.bar_number + ends_bar


def _strength(notes: np.ndarray) -> np.ndarray:
    return np.searchsorted([1, 2, 3, 4, 5, 7, 10, 14, 20, 32, 64], notes, side="right")


def cues_of(events: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Give the cues of padded `events` (melodies, steps) and `bars` (melodies, steps, 2)."""
    memory, cues = Memory(len(events)), []
    for step in range(events.shape[1]):
        place, length = bars[:, step].T.astype(np.int64)
        cues.append(memory.cues(place, np.maximum(length, 1)))
        memory.push(events[:, step], place == length - 1)
    return np.stack(cues, 1)
