"""Finding the melodies that are variants of one tune."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework.store.columns import ranges
from stagework.store.melody_events import FIRST_PITCH

_INTERVALS = 9  # in a figure
_SHARED = 0.2  # of the plainer melody's figures
_MOST_HOLDERS = 100  # compared for one figure, which bounds the work on stock figures


def _figures(events: np.ndarray) -> np.ndarray:
    """Number each run of pitch intervals, which another key, octave or rhythm leaves alone."""
    intervals = np.mod(np.diff(events[events >= FIRST_PITCH].astype(np.int64)), 12)
    intervals = intervals[intervals != 0]
    length = min(len(intervals), _INTERVALS)
    return np.unique(sliding_window_view(intervals, length) @ 12 ** np.arange(length))


def variant_pairs(melodies: Iterable[np.ndarray]) -> Iterator[tuple[int, int]]:
    figures = [_figures(events) for events in melodies]
    sizes, every = np.array([len(own) for own in figures]), np.concatenate(figures)
    holders = np.repeat(np.arange(len(figures), dtype=np.int32), sizes)[
        every.argsort(kind="stable")
    ]
    every.sort()
    for index, own in enumerate(figures):
        first = every.searchsorted(own)
        counts = np.minimum(every.searchsorted(own, "right") - first, _MOST_HOLDERS)
        others = holders[np.repeat(first, counts) + ranges(counts)]
        others, shared = np.unique(others[others < index], return_counts=True)
        for other in others[shared >= _SHARED * np.minimum(sizes[index], sizes[others])]:
            yield int(other), index
