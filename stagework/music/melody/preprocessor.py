"""Compute the cues: the features that a melody model is given before each step.

They depend only on the earlier events. Nothing is fitted, since `ingest` has moved every melody to
C.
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
_MEMORY = 512  # steps
_FADE = 0.97  # the decay of `likeness` per step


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
    events = block["events"]
    return {"events": events, "cues": Ragged(np.concatenate(cues), events.offsets)}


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
        rows = np.arange(len(self.earlier))
        previous = self.earlier[:, 0]
        cues: dict[str, np.ndarray] = {
            "previous": previous,
            "second_previous": self.earlier[:, 1],
            "pitch": self.pitch,
        }
        for bars in BARS_BACK:
            lag = np.minimum(bars * bar_length, _MEMORY - 1)
            cues[f"event_{bars}"] = self.earlier[rows, lag - 1]
            cues[f"repeat_{bars}"] = (self.earlier[rows, lag] == previous) & (previous != NOTHING)
            cues[f"run_{bars}"] = _strength(self.runs[rows, lag - 1])
        longest = self.runs.argmax(1)
        run = self.runs[rows, longest]
        cues["event_longest"] = np.where(run > 0, self.earlier[rows, longest], NOTHING)
        cues["run_longest"] = _strength(run)
        whole_bars = np.minimum(bar_length[:, None] * np.arange(1, 65), _MEMORY) - 1
        similar = whole_bars[rows, np.take_along_axis(self.likeness, whole_bars, 1).argmax(1)]
        cues["event_similar"] = self.earlier[rows, similar]
        cues["likeness"] = np.minimum(self.likeness[rows, similar] * 0.7, STRENGTHS - 1)
        cues["place"], cues["bar_length"] = np.minimum([place, bar_length], LONGEST_BAR - 1)
        cues["bar_number"] = self.bar_number % PHRASE
        return np.stack([cues[name].astype(np.uint8) for name in CUES], 1)

    def push(self, events: np.ndarray, ends_bar: np.ndarray) -> None:
        same = self.earlier == events[:, None]
        is_change = (events != HOLD)[:, None]  # holds agree everywhere, so they count for nothing
        self.runs = np.minimum(self.runs + is_change, 1000, dtype=np.int16) * same
        self.likeness = self.likeness * np.float32(_FADE) + (same & is_change)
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
