from dataclasses import replace

import music21
import numpy as np
import pytest

from stagework.music.scores.read import read_score
from stagework.music.scores.score import Part, Score, note_array, with_dynamics
from stagework.music.scores.write_midi import write_midi
from stagework.music.scores.write_musicxml import write_musicxml

NOTES = [
    *([0, 1, 62, 49], [1, 4.5, 66, 49], [1, 2, 69, 49], [2, 2.125, 73, 49]),
    *([5 + n / 3, 5 + (n + 1) / 3, 62 + n, 96] for n in range(3)),
    *([7, 7.75, 70, 96], [7.75, 13, 71, 96]),
]
SCORE = Score(
    [Part("Oboe <1> & 2", 68, note_array(NOTES)), Part("Cello", 42, note_array([[0, 9, 38, 49]]))],
    tempos=[(0, 72), (7.5, 100)],
    metres=[(0, 3, 4), (7, 6, 8)],
    pickup=1.0,
    keys=[(0, 2), (7, -1)],
    dynamics=[(0, 49), (5, 96)],
)


def test_music21_reads_back_what_was_written(tmp_path):
    write_musicxml(path := tmp_path / "a.musicxml", SCORE)
    read = read_score(path)
    for name in ("tempos", "metres", "pickup", "keys", "dynamics"):
        assert getattr(read, name) == getattr(SCORE, name)
    for ours, theirs in zip(SCORE.parts, read.parts, strict=True):
        assert (ours.name, ours.program) == (theirs.name, theirs.program)
        assert with_dynamics(theirs.notes, read.dynamics) == pytest.approx(ours.notes)
    oboe, cello = music21.converter.parse(path, forceSource=True).parts
    assert [pitch.name for pitch in oboe.pitches[:4]] == ["D", "F#", "A", "F#"]
    assert "B-" in {pitch.name for pitch in oboe.pitches}
    assert cello.recurse().getElementsByClass("Clef")[0].sign == "F"


@pytest.mark.parametrize("seed", range(5))
def test_any_performance_gives_full_bars_of_real_note_values(tmp_path, seed):
    rng = np.random.default_rng(seed)
    starts = np.sort(rng.uniform(0, 20, 40))
    notes = np.stack(
        [starts, starts + rng.exponential(1, 40), rng.permutation(40) + 40, starts + 60], 1
    )
    metre = [(4, 4), (3, 8), (5, 16), (2, 2), (7, 8)][seed]
    write_musicxml(
        path := tmp_path / "a.musicxml", Score([Part("", 0, notes)], metres=[(0, *metre)])
    )
    (part,) = music21.converter.parse(path, forceSource=True).parts
    assert {bar.duration.quarterLength for bar in part["Measure"]} == {4 * metre[0] / metre[1]}
    assert all(note.duration.linked for note in part.recurse().notesAndRests)  # type fits length
    (read,) = read_score(path).parts
    ours, theirs = (rows[rows[:, 2].argsort()] for rows in (notes, read.notes))
    assert theirs[:, 0] == pytest.approx(ours[:, 0], abs=0.09)
    assert theirs[:, 1:3] == pytest.approx(ours[:, 1:3], abs=0.35)


def test_an_irregular_bar_shifts_no_later_bar_line(tmp_path):
    lines = [0, 1, 4, 6, 9, 12, 15]
    write_musicxml(tmp_path / "a.xml", replace(SCORE, metres=[(0, 3, 4)], bar_lines=lines))
    write_musicxml(tmp_path / "b.xml", read_score(tmp_path / "a.xml"))
    assert read_score(tmp_path / "b.xml").bar_lines == lines


def test_midi_has_the_keys_and_a_short_bar_for_the_pickup(tmp_path):
    write_midi(path := tmp_path / "a.mid", SCORE)
    assert read_score(path).metres == [(0, 1, 4), (1, 3, 4), (7, 6, 8)]
    assert read_score(path).keys == SCORE.keys


def test_a_score_without_notes_is_a_bar_of_rest(tmp_path):
    write_musicxml(path := tmp_path / "a.musicxml", replace(SCORE, parts=[]))
    assert not music21.converter.parse(path, forceSource=True).pitches
