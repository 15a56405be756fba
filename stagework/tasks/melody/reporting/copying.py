"""How much of a melody is found, note for note, in other melodies."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework.formats.scores.melodies import FIRST_PITCH

STRETCH = 12  # notes


def _stretches(events: np.ndarray) -> list[bytes]:
    """Pitches and the times between them, for the stretch that starts at each note."""
    onsets = np.flatnonzero(events >= FIRST_PITCH)
    if len(onsets) < STRETCH:
        return []
    notes = np.stack([events[onsets], np.diff(onsets, append=0)], 1).ravel()
    return [window.tobytes() for window in sliding_window_view(notes, 2 * STRETCH - 1)[::2]]


def copied_shares(melodies: Sequence[np.ndarray], sources: Iterable[np.ndarray]) -> list[float]:
    """For each melody, the share of its notes that lie in a stretch that some source has too."""
    stretches = [_stretches(events) for events in melodies]
    sought = {stretch for own in stretches for stretch in own}
    found = {stretch for source in sources for stretch in _stretches(source) if stretch in sought}
    return [
        float((np.convolve([stretch in found for stretch in own], np.ones(STRETCH)) > 0).mean())
        if own
        else 0.0
        for own in stretches
    ]
