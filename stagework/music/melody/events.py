"""Melodies as an event each sixteenth: 0 holds, 1 ends the note, 2 to 37 start a pitch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stagework.music.scores.score import END, PITCH, START, Score, best_tonic, note_array, on_grid

HOLD, OFF, FIRST_PITCH = 0, 1, 2
LOWEST, HIGHEST = 48, 83
CLASSES = FIRST_PITCH + HIGHEST - LOWEST + 1
NOTHING = CLASSES  # the event before a melody starts

BARS_BACK = (1, 2, 4, 8)

LONGEST_BAR, STRENGTHS, PHRASE = 64, 12, 8

# Each cue is a whole number below its size here.
CUES = {
    "previous": CLASSES + 1,
    "second_previous": CLASSES + 1,
    **{f"event_{bars}": CLASSES + 1 for bars in BARS_BACK},  # that many bars before the next step
    **{f"repeat_{bars}": 2 for bars in BARS_BACK[:2]},  # the previous event was such a repeat
    **{f"run_{bars}": STRENGTHS for bars in BARS_BACK},  # how many notes have matched
    "event_longest": CLASSES + 1,  # what followed the longest earlier match of the latest notes
    "run_longest": STRENGTHS,
    "event_similar": CLASSES + 1,  # what followed in the bar that is most like this one
    "likeness": STRENGTHS,
    "place": LONGEST_BAR,
    "bar_length": LONGEST_BAR,
    "bar_number": PHRASE,
    "pitch": CLASSES + 1,  # the last one started
}


STEPS_PER_QUARTER = 4
VELOCITY_OF_SAMPLES = 90


@dataclass(frozen=True)
class Melody:
    events: np.ndarray
    bars: np.ndarray  # for each step, its place in its bar and the bar's length
    shift: int  # semitones that were added to reach C
    start: int = 0  # the step of its score at which it starts

    @property
    def bar_count(self) -> int:
        return int((self.bars[:, 0] == 0).sum())

    @property
    def pitch_classes(self) -> int:
        return len(np.unique(self.events[self.events >= FIRST_PITCH] % 12))


def melodies_of(
    score: Score, most_steps: int, key: int | None = None, whole: bool = False
) -> Iterator[Melody]:
    """Yield each pitched part's top line, divided at each bar of rest unless `whole`.

    A line is taken to be in `key` unless its notes fit another better.
    """
    for part in score.pitched:
        notes = _top_line(on_grid(part.notes, STEPS_PER_QUARTER))
        bars = _bars(score, int(notes[-1, END]))
        rests = notes[1:, START] - notes[:-1, END] >= bars[notes[:-1, END] - 1, 1]
        for phrase in np.split(notes, [] if whole else np.flatnonzero(rests) + 1):
            place, length = bars[phrase[0, START]]
            first = phrase[0, START] - place  # before 0 if the score opens with a pickup
            phrase = phrase[phrase[:, START] < first + most_steps]
            if not len(phrase):
                continue
            last = min(phrase[-1, END], first + most_steps)
            shift = _shift_to_c(phrase, key)
            events = np.zeros(last - first, np.uint8)
            events[phrase[:-1, END] - first] = OFF
            events[phrase[:, START] - first] = event_of(phrase[:, PITCH] + shift)
            lead_in = np.stack([np.arange(place), np.full(place, length)], 1)
            phrase_bars = np.concatenate([lead_in, bars[phrase[0, START] : last]])
            yield Melody(events, phrase_bars.astype(np.int16), shift, int(first))


def event_of(pitches: np.ndarray) -> np.ndarray:
    """Give the event that starts each pitch, moving it into the range by octaves."""
    folded = np.where(pitches < LOWEST, LOWEST + pitches % 12, pitches)
    return np.where(folded > HIGHEST, HIGHEST - 11 + folded % 12, folded) - LOWEST + FIRST_PITCH


def notes_of(events: np.ndarray, shift: int = 0, velocity: int = VELOCITY_OF_SAMPLES) -> np.ndarray:
    """Turn events back into notes, and undo the transposition `shift`."""
    changes = np.flatnonzero(events != HOLD)
    times = np.append(changes, len(events)) / STEPS_PER_QUARTER
    pitches = np.clip(events[changes].astype(int) - FIRST_PITCH + LOWEST - shift, 0, 127)
    rows = np.stack([times[:-1], times[1:], pitches, np.full(len(changes), velocity)], 1)
    return note_array(rows[events[changes] != OFF])


def _top_line(notes: np.ndarray) -> np.ndarray:
    line: list[list[int]] = []
    for start, end, pitch, _ in notes[np.lexsort((-notes[:, PITCH], notes[:, START]))].tolist():
        if line:
            before = line[-1]
            if start == before[START] or (pitch < before[PITCH] and end <= before[END]):
                continue
            before[END] = min(before[END], start)
        line.append([start, end, pitch])
    return np.array(line)


def _bars(score: Score, steps: int) -> np.ndarray:
    bars = np.zeros((steps, 2), int)
    in_force = None
    for time, beats, unit in [(0.0, 4, 4), *score.metres]:
        if (beats, unit) != in_force:
            in_force, length = (beats, unit), max(round(4 * STEPS_PER_QUARTER * beats / unit), 1)
            start = round(time * STEPS_PER_QUARTER)
            bar_line = start or round(score.pickup * STEPS_PER_QUARTER)
            bars[start:, 0] = (np.arange(start, steps) - bar_line) % length
            bars[start:, 1] = length
    return bars


def _shift_to_c(notes: np.ndarray, key: int | None) -> int:
    """Find the semitones that move the best-fitting major key to C and centre the range."""
    shift = -best_tonic(notes, key)
    middle = (notes[:, PITCH].min() + notes[:, PITCH].max()) / 2 + shift
    return shift + 12 * round(((LOWEST + HIGHEST) / 2 - middle) / 12)


def listed_melody(pitches: np.ndarray, bars: np.ndarray) -> Melody:
    """Build a melody from each step's pitch, -2 (hold) or -1 (off). C is kept if it fits."""
    starts = np.flatnonzero(pitches >= 0)
    ends = np.append(starts, len(pitches))[1:]
    notes = np.stack([starts, ends, pitches[starts]], 1)
    shift = _shift_to_c(notes, 0) if best_tonic(notes, 0) else 0
    events = np.select([pitches == -2, pitches == -1], [HOLD, OFF], event_of(pitches + shift))
    return Melody(events, bars, shift)
