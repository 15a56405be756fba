"""A score, whichever file it came from. All times are in quarter notes."""

from dataclasses import dataclass, field

import numpy as np

from stagework.core.errors import Unreadable

START, END, PITCH, VELOCITY = range(4)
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
