"""Small generated tunes, in which each two-bar phrase is played twice."""

from pathlib import Path

import numpy as np

from stagework.io.scores.score import Part, Score, note_array
from stagework.io.scores.write import write_midi

_SCALE = np.array([60, 62, 64, 65, 67, 69, 71, 72, 74, 76])
_BEATS = [[1.0], [0.5, 0.5]]
_TUNES = 40


def write_toy(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(_TUNES):
        lengths: list[float] = []
        degrees: list[int] = []
        for _ in range(2):
            rhythm = [length for beat in rng.integers(0, 2, 8) for length in _BEATS[beat]]
            lengths += 2 * rhythm
            degrees += 2 * rng.integers(0, len(_SCALE), len(rhythm)).tolist()
        ends = np.cumsum(lengths)
        pitches = _SCALE[degrees] + rng.integers(-5, 6)
        notes = note_array(
            np.stack([ends - np.array(lengths), ends, pitches, np.full(len(ends), 90)], 1)
        )
        write_midi(
            folder / f"tune_{number + 1:02}.mid",
            Score([Part("Flute", 73, notes)], [(0, 110)], [(0, 4, 4)]),
        )
