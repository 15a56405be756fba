"""What a model is told before each step. It is worked out from the earlier events alone."""

import numpy as np

from stagework.formats.scores.melodies import CLASSES, FIRST_PITCH, HOLD

NOTHING = CLASSES  # the event before a melody starts
_MEMORY = 512  # steps
_BARS_BACK = (1, 2, 4, 8)
_LONGEST_BAR, _STRENGTHS, _PHRASE = 64, 12, 8
_FADE = 0.97  # a step

# Each cue is a whole number below its size here.
CUES = {
    "previous": CLASSES + 1,
    "second_previous": CLASSES + 1,
    **{f"event_{bars}": CLASSES + 1 for bars in _BARS_BACK},  # that many bars before the next step
    **{f"repeat_{bars}": 2 for bars in _BARS_BACK[:2]},  # the previous event was such a repeat
    **{f"run_{bars}": _STRENGTHS for bars in _BARS_BACK},  # for how many notes it has been
    "event_longest": CLASSES + 1,  # what followed the longest earlier match of the latest notes
    "run_longest": _STRENGTHS,
    "event_similar": CLASSES + 1,  # what followed in the bar that is most like this one
    "likeness": _STRENGTHS,
    "place": _LONGEST_BAR,
    "bar_length": _LONGEST_BAR,
    "bar_number": _PHRASE,
    "pitch": CLASSES + 1,  # the last one started
}


class Memory:
    """Follows a batch of melodies step by step, for training rows and for generation alike."""

    def __init__(self, melodies: int) -> None:
        # Column d of these compares the present with d + 1 steps earlier.
        self.earlier = np.full((melodies, _MEMORY), NOTHING, np.uint8)
        self.runs = np.zeros((melodies, _MEMORY), np.int16)
        self.likeness = np.zeros((melodies, _MEMORY), np.float32)
        self.pitch = np.full(melodies, NOTHING, np.uint8)
        self.bar_number = np.zeros(melodies, np.int64)

    def keep(self, melodies: np.ndarray) -> None:
        for name, values in list(vars(self).items()):
            setattr(self, name, values[melodies])

    def cues(self, place: np.ndarray, bar_length: np.ndarray) -> np.ndarray:
        """For the next step, shaped (melodies, cues)."""
        each = np.arange(len(self.earlier))
        cues: dict[str, np.ndarray] = {
            "previous": self.earlier[:, 0],
            "second_previous": self.earlier[:, 1],
            "pitch": self.pitch,
        }
        for bars in _BARS_BACK:
            lag = np.minimum(bars * bar_length, _MEMORY - 1)
            cues[f"event_{bars}"] = self.earlier[each, lag - 1]
            cues[f"repeat_{bars}"] = (self.earlier[each, lag] == self.earlier[:, 0]) & (
                self.earlier[:, 0] != NOTHING
            )
            cues[f"run_{bars}"] = _strength(self.runs[each, lag - 1])
        longest = self.runs.argmax(1)
        cues["event_longest"] = np.where(
            self.runs[each, longest] > 0, self.earlier[each, longest], NOTHING
        )
        cues["run_longest"] = _strength(self.runs[each, longest])
        whole_bars = np.minimum(bar_length[:, None] * np.arange(1, 65), _MEMORY) - 1
        similar = whole_bars[each, np.take_along_axis(self.likeness, whole_bars, 1).argmax(1)]
        cues["event_similar"] = self.earlier[each, similar]
        cues["likeness"] = np.minimum(self.likeness[each, similar] * 0.7, _STRENGTHS - 1)
        cues["place"], cues["bar_length"] = np.minimum([place, bar_length], _LONGEST_BAR - 1)
        cues["bar_number"] = self.bar_number % _PHRASE
        return np.stack([cues[name].astype(np.uint8) for name in CUES], 1)

    def push(self, events: np.ndarray, ends_bar: np.ndarray) -> None:
        same = self.earlier == events[:, None]
        telling = (events != HOLD)[:, None]  # holds agree everywhere, so they count for nothing
        self.runs = np.minimum(self.runs + telling, 1000, dtype=np.int16) * same
        self.likeness = self.likeness * np.float32(_FADE) + (same & telling)
        self.earlier = np.concatenate([events[:, None].astype(np.uint8), self.earlier[:, :-1]], 1)
        self.pitch = np.where(events >= FIRST_PITCH, events, self.pitch)
        self.bar_number = self.bar_number + ends_bar


def _strength(notes: np.ndarray) -> np.ndarray:
    return np.searchsorted([1, 2, 3, 4, 5, 7, 10, 14, 20, 32, 64], notes, side="right")


def cues_of(events: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """For padded melodies, shaped (melodies, steps) and (melodies, steps, 2)."""
    memory, cues = Memory(len(events)), []
    for step in range(events.shape[1]):
        place, length = bars[:, step].T.astype(np.int64)
        cues.append(memory.cues(place, np.maximum(length, 1)))
        memory.push(events[:, step], place == length - 1)
    return np.stack(cues, 1)
