"""Small generated pairs: chords on a piano, shared out among three instruments."""

from pathlib import Path

import numpy as np

from stagework.io.scores.score import Part, Score, note_array
from stagework.io.scores.write import write_midi

_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_PIECES, _CHORDS = 12, 48


def write_toy(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(_PIECES):
        ends = np.cumsum(rng.choice([0.5, 1.0, 2.0], _CHORDS))
        starts = np.concatenate([[0], ends[:-1]])
        roots = rng.integers(0, 7, _CHORDS)

        low, middle, high = (
            note_array(
                np.stack(
                    [starts, ends, lowest + _SCALE[(roots + degree) % 7], np.full(_CHORDS, 80)], 1
                )
            )
            for lowest, degree in ((48, 0), (60, 2), (72, 4))
        )
        piano = [Part("Piano", 0, note_array(np.concatenate([low, middle, high])))]
        ensemble = [Part("Flute", 73, high), Part("Violin", 40, middle), Part("Cello", 42, low)]
        for name, parts in (("piano", piano), ("orchestra", ensemble)):
            write_midi(
                folder / f"piece_{number + 1:02}" / f"{name}.mid",
                Score(parts, [(0, 100)], [(0, 4, 4)]),
            )
