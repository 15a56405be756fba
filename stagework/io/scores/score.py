"""A score, whichever file it came from. All times are in quarter notes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stagework.core.errors import Unreadable

START, END, PITCH, VELOCITY = range(4)
DYNAMICS = {"ppp": 16, "pp": 33, "p": 49, "mp": 64, "mf": 80, "f": 96, "ff": 112, "fff": 126}
LONGEST = 20_000  # quarters, or nearly three hours at 120 a minute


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
    bar_lines: list[float] = field(default_factory=list)  # where the file has its own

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
    """The notes, each as loud as the last mark before it says."""
    if not len(dynamics):
        return notes
    times, velocities = np.transpose(dynamics)
    marks, marked = times.searchsorted(notes[:, START] + 1e-6) - 1, notes.copy()
    marked[:, VELOCITY] = np.where(marks < 0, notes[:, VELOCITY], velocities[marks])
    return marked
