"""Finding the melodies that are variants of one tune."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework.formats.scores.melodies import FIRST_PITCH

_INTERVALS = 9  # in a figure
_SHARED = 0.2  # of the plainer melody's figures
_MOST_HOLDERS = 100  # remembered for one figure, which bounds the work on stock figures


def _figures(events: np.ndarray) -> set[bytes]:
    """Runs of intervals, which stay the same in another key, octave or rhythm."""
    intervals = np.mod(np.diff(events[events >= FIRST_PITCH].astype(np.int8)), 12)
    intervals = intervals[intervals != 0]
    if len(intervals) < _INTERVALS:
        return {intervals.tobytes()}
    return {window.tobytes() for window in sliding_window_view(intervals, _INTERVALS)}


def variant_pairs(melodies: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    holders: dict[bytes, list[int]] = defaultdict(list)
    sizes = []
    for index, events in enumerate(melodies):
        figures = _figures(events)
        sizes.append(len(figures))
        shared: Counter[int] = Counter()
        for figure in figures:
            shared.update(holders[figure])
            if len(holders[figure]) < _MOST_HOLDERS:
                holders[figure].append(index)
        for other, count in shared.items():
            if count >= _SHARED * min(sizes[index], sizes[other]):
                yield other, index
