"""From a score's exact times to bars and note values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stagework.io.scores.score import END, PITCH, START, Score

QUARTER = 24  # divisions
_PLAIN_STEP, _TRIPLET_STEP = 3, 4
_TYPES = {96: "whole", 48: "half", 24: "quarter", 12: "eighth", 6: "16th", 3: "32nd"}
_PLAIN = sorted([*_TYPES, 72, 36, 18, 9], reverse=True)
_TRIPLETS = (16, 12, 8, 4)


@dataclass(frozen=True)
class Bar:
    start: int
    end: int
    metre: tuple[int, int]


@dataclass(frozen=True)
class Value:
    start: int
    end: int
    is_triplet: bool
    place: int  # within its quarter

    @property
    def written(self) -> tuple[str, bool]:
        """Its type, and whether it has a dot."""
        length = (self.end - self.start) * (3 if self.is_triplet else 2) // 2
        return (_TYPES[length], False) if length in _TYPES else (_TYPES[length * 2 // 3], True)


class Grid:
    """Each quarter is divided in eight, or in six where that suits the notes' starts better."""

    def __init__(self, score: Score) -> None:
        notes = np.concatenate([np.zeros((0, 4)), *(part.notes for part in score.parts)])
        self._starts = np.unique(notes[:, START]) * QUARTER
        self.bars = list(_bars(score, notes[:, END].max(initial=0) * QUARTER))
        self._in_triplets, points = set[int](), [self.bars[-1].end]
        for bar in self.bars:
            for first in range(bar.start, bar.end, QUARTER):
                last = min(first + QUARTER, bar.end)
                near = self._starts[slice(*self._starts.searchsorted([first, last]))] - first
                plain, triplet = (
                    np.abs(near - step * np.rint(near / step)).sum()
                    for step in (_PLAIN_STEP, _TRIPLET_STEP)
                )
                is_triplet = last - first == QUARTER and triplet < plain / 2
                self._in_triplets |= {first} if is_triplet else set()
                points += range(first, last, _TRIPLET_STEP if is_triplet else _PLAIN_STEP)
        self._points = np.sort(points)

    def placed(self, notes: np.ndarray) -> np.ndarray:
        """Rows of start, end and pitch. A player's short breath before a note is not written."""
        starts, ends = notes[:, [START, END]].T * QUARTER
        following = np.append(self._starts, np.inf)[self._starts.searchsorted(ends - 1e-6)]
        is_breath = following - ends <= np.minimum((ends - starts) / 4, QUARTER / 4)
        middles = (self._points[1:] + self._points[:-1]) / 2
        first = middles.searchsorted(starts).clip(max=len(middles) - 1)
        last = np.maximum(middles.searchsorted(np.where(is_breath, following, ends)), first + 1)
        return np.stack([self._points[first], self._points[last], notes[:, PITCH].astype(int)], 1)

    def values(self, bar: Bar, turns: list[int]) -> Iterator[Value]:
        """Note values that fill the bar, and break at each of the `turns`."""
        quarters = range(bar.start, bar.end, QUARTER)
        around = {own + n for own in quarters if own in self._in_triplets for n in (0, QUARTER)}
        for start, end in pairwise(sorted({bar.start, bar.end, *turns, *around})):
            while start < end:
                place = (start - bar.start) % QUARTER
                is_triplet = start - place in self._in_triplets and end - start < QUARTER
                room = min(end - start, QUARTER - place) if place else end - start
                length = next(own for own in (_TRIPLETS if is_triplet else _PLAIN) if own <= room)
                yield Value(start, start + length, is_triplet, place)
                start += length


def _bars(score: Score, length: float) -> Iterator[Bar]:
    """A new metre starts a bar. None is shorter than a thirty-second note."""

    def steps(quarters: float) -> int:
        return _PLAIN_STEP * round(quarters * QUARTER / _PLAIN_STEP)

    changes = {0: (4, 4)} | {steps(time): (int(a), int(b)) for time, a, b in score.metres}
    start, times, lines = 0, sorted(changes), sorted(map(steps, score.bar_lines))
    for time, following in zip(times, [*times[1:], np.inf], strict=True):
        beats, unit = changes[time]
        while start < following:
            size = (0 if start else steps(score.pickup)) or steps(4 * beats / unit) or _PLAIN_STEP
            size = next((line - start for line in lines if line > start), size)
            yield Bar(start, end := int(min(start + size, following)), (beats, unit))
            if (start := end) >= length - 1:
                return
