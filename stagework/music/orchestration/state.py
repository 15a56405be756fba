"""The orchestration normaliser as typed fields."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stagework.store.normaliser import Normaliser


@dataclass(frozen=True)
class TrainedInstrument:
    name: str
    program: int  # General MIDI
    voices: int | None = None  # how many notes it usually plays at once; older models lack it


@dataclass(frozen=True)
class OrchestrationState:
    """What `Preprocessor.fit` learnt from the training split."""

    instruments: list[TrainedInstrument]
    most_pitches: int  # the number of pitches that nearly every frame stays within
    units: np.ndarray  # a row (instrument, pitch) for each output of the model
    shift: np.ndarray  # a normalised piano frame is (frame - shift) @ matrix
    matrix: np.ndarray

    @classmethod
    def of(cls, normaliser: Normaliser) -> Self:
        facts, arrays = normaliser.facts, normaliser.arrays
        instruments = [TrainedInstrument(**entry) for entry in facts["instruments"]]
        most_pitches = facts["most_pitches"]
        return cls(instruments, most_pitches, arrays["units"], arrays["shift"], arrays["matrix"])

    @property
    def names(self) -> list[str]:
        return [instrument.name for instrument in self.instruments]
