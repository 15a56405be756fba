"""A score from any file, its piano roll and its key. Times are in quarter notes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stagework.core.errors import Unreadable

PITCHES = 128
START, END, PITCH, VELOCITY = range(4)
DYNAMICS = {"ppp": 16, "pp": 33, "p": 49, "mp": 64, "mf": 80, "f": 96, "ff": 112, "fff": 126}
LONGEST = 20_000  # quarters, or nearly three hours at 120 a minute
FRAMES_PER_QUARTER = 8
_MAJOR = np.array([0, 2, 4, 5, 7, 9, 11])


@dataclass(frozen=True)
class Part:
    name: str
    program: int | None  # General MIDI, from 0
    notes: np.ndarray  # a row (start, end, pitch, velocity) for each note, in order of time
    is_drum: bool = False


@dataclass(frozen=True)
class Score:
    parts: list[Part]
    tempos: list[tuple[float, float]] = field(default_factory=list)  # time, quarters a minute
    metres: list[tuple[float, int, int]] = field(default_factory=list)  # time, beats, unit
    pickup: float = 0.0  # the time of the first bar line
    title: str = ""
    keys: list[tuple[float, int]] = field(default_factory=list)  # time, sharps or minus flats
    dynamics: list[tuple[float, int]] = field(default_factory=list)  # time, velocity of a mark
    bar_lines: list[float] = field(default_factory=list)  # only if the file gives them

    def __post_init__(self) -> None:
        length = max((part.notes[:, END].max() for part in self.parts), default=0)
        if length > LONGEST:
            raise Unreadable(f"it lasts {length:,.0f} quarter notes, and the limit is {LONGEST:,}")

    @property
    def pitched(self) -> list[Part]:
        return [part for part in self.parts if not part.is_drum]


def note_array(notes: object) -> np.ndarray:
    array = np.array(notes, np.float64).reshape(-1, 4)
    return array[np.lexsort((array[:, PITCH], array[:, START]))]


def on_grid(notes: np.ndarray, per_quarter: int) -> np.ndarray:
    """Round the notes' times to whole steps. Every note keeps at least one step."""
    steps = notes.copy()
    steps[:, :2] = np.floor(notes[:, :2] * per_quarter + 0.5)
    steps[:, END] = np.maximum(steps[:, END], steps[:, START] + 1)
    return steps.astype(np.int32)


def with_dynamics(
    notes: np.ndarray, dynamics: Sequence[Sequence[float]] | np.ndarray
) -> np.ndarray:
    """Set each note's velocity from the last dynamic mark before it."""
    if not len(dynamics):
        return notes
    times, velocities = np.transpose(dynamics)
    marks, marked = times.searchsorted(notes[:, START] + 1e-6) - 1, notes.copy()
    marked[:, VELOCITY] = np.where(marks < 0, notes[:, VELOCITY], velocities[marks])
    return marked


def frame_count(*notes: np.ndarray) -> int:
    return max(int(on_grid(part, FRAMES_PER_QUARTER)[:, END].max(initial=0)) for part in notes)


def piano_roll(notes: np.ndarray, frames: int) -> np.ndarray:
    roll = np.zeros((frames, PITCHES), bool)
    for start, end, pitch in on_grid(notes, FRAMES_PER_QUARTER)[:, : PITCH + 1].tolist():
        roll[start:end, pitch] = True
    return roll


def changes(roll: np.ndarray) -> np.ndarray:
    """Whether each frame differs from the one before. The first always does."""
    differs = (roll[1:] != roll[:-1]).any(axis=tuple(range(1, roll.ndim)))
    return np.concatenate([[True], differs])[: len(roll)]


def best_tonic(notes: np.ndarray, preferred: int | None = None) -> int:
    """The pitch class of the major key that fits best, or of the `preferred` key if it ties."""
    pitches = notes[:, PITCH].astype(int) % 12
    sound = np.bincount(pitches, notes[:, END] - notes[:, START], 12)
    tonics = np.arange(12)[:, None]
    fit = sound[(tonics + _MAJOR) % 12].sum(1)
    if preferred is not None and fit[7 * preferred % 12] >= fit.max():
        return 7 * preferred % 12
    # Where the notes fit two keys, the tonic chord decides.
    return int((fit + 1e-3 * sound[(tonics + _MAJOR[[0, 2, 4]]) % 12].sum(1)).argmax())


def best_key(notes: np.ndarray) -> int:
    return (7 * best_tonic(notes) + 5) % 12 - 5
