"""Piano rolls: which pitches sound in each frame."""

import numpy as np

from stagework.io.scores.score import END, PITCH, on_grid
from stagework.store.piano_columns import PITCHES

FRAMES_PER_QUARTER = 8


def frame_count(*notes: np.ndarray) -> int:
    return max(int(on_grid(part, FRAMES_PER_QUARTER)[:, END].max(initial=0)) for part in notes)


def piano_roll(notes: np.ndarray, frames: int) -> np.ndarray:
    roll = np.zeros((frames, PITCHES), bool)
    for start, end, pitch in on_grid(notes, FRAMES_PER_QUARTER)[:, : PITCH + 1].tolist():
        roll[start:end, pitch] = True
    return roll


def changes(roll: np.ndarray) -> np.ndarray:
    """Whether each frame differs from the one before. The first always does."""
    differs = (roll[1:] != roll[:-1]).any(axis=tuple(range(1, roll.ndim)))
    return np.concatenate([[True], differs])[: len(roll)]
