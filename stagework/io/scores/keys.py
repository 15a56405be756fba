"""Telling a key from notes. A key is its signature's sharps, or minus its flats."""

import numpy as np

from stagework.io.scores.score import END, PITCH, START

_MAJOR = np.array([0, 2, 4, 5, 7, 9, 11])


def best_tonic(notes: np.ndarray, preferred: int | None = None) -> int:
    """The pitch class of the major key that fits best, or of the `preferred` key if it ties."""
    pitches = notes[:, PITCH].astype(int) % 12
    sound, tonics = (
        np.bincount(pitches, notes[:, END] - notes[:, START], 12),
        np.arange(12)[:, None],
    )
    fit = sound[(tonics + _MAJOR) % 12].sum(1)
    if preferred is not None and fit[7 * preferred % 12] >= fit.max():
        return 7 * preferred % 12
    # Where the notes fit two keys, the tonic chord decides.
    return int((fit + 1e-3 * sound[(tonics + _MAJOR[[0, 2, 4]]) % 12].sum(1)).argmax())


def best_key(notes: np.ndarray) -> int:
    return (7 * best_tonic(notes) + 5) % 12 - 5
