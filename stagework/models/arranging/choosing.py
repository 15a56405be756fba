"""From the probabilities of a frame's notes to notes that the instruments can play."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LEAST_PROBABILITY = 1e-4


def likeliest_notes(probabilities: Tensor) -> Tensor:
    """As many of the likeliest notes as give the best expected accuracy.

    A fixed threshold would fall silent when the model is unsure who plays.
    """
    ranked = probabilities.sort(1, descending=True).values
    right = ranked.cumsum(1)
    taken = torch.arange(1, ranked.shape[1] + 1, device=ranked.device)
    best = (right / (taken + right[:, -1:] - right)).argmax(1, keepdim=True)
    return probabilities >= ranked.gather(1, best).clamp(min=_LEAST_PROBABILITY)


@dataclass(frozen=True)
class Players:
    """The instruments' ranges and voices. A unit is a pitch of an instrument."""

    instrument: Tensor  # of each unit
    pitch: Tensor
    in_range: Tensor  # whether it can be played
    units: Tensor  # each instrument's, padded with one past the last
    has_voice: Tensor  # (instruments, the most voices)

    @classmethod
    def of(
        cls, units: np.ndarray, limits: Mapping[int, tuple[int, int, int]], device: torch.device
    ) -> Self:
        """`limits` has the lowest and highest pitch and the voices of those that play."""
        instrument, pitch = units.T
        sizes = np.bincount(instrument)
        lowest, highest, voices = np.array([limits.get(n, (1, 0, 0)) for n in range(len(sizes))]).T
        own = np.full((len(sizes), sizes.max()), len(units))
        own[np.arange(sizes.max()) < sizes[:, None]] = np.arange(len(units))
        in_range = (lowest[instrument] <= pitch) & (pitch <= highest[instrument])
        has_voice = np.arange(min(voices.max(), sizes.max())) < voices[:, None]
        arrays = (instrument, pitch, in_range, own, has_voice)
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def choose(self, probabilities: Tensor, last: Tensor, held: Tensor) -> Tensor:
        """`last` is the ensemble's frame before, and `held` marks the pitches the piano holds.

        An instrument keeps such a note, unless it moves on to another.
        """
        probabilities = probabilities * self.in_range
        wanted = likeliest_notes(probabilities * self._within_voices(probabilities))
        moves = functional.pad(wanted & (last == 0), (0, 1))[:, self.units].any(2)
        stays = ~moves.index_select(1, self.instrument)
        wanted |= stays & (last * held.index_select(1, self.pitch) > 0)
        return wanted & self._within_voices((probabilities + 1) * wanted)

    def _within_voices(self, scores: Tensor) -> Tensor:
        padded = functional.pad(scores, (0, 1), value=-1)
        best = padded[:, self.units].topk(self.has_voice.shape[1], 2).indices
        units = self.units.expand(len(scores), -1, -1).gather(2, best)
        marks = torch.zeros_like(padded, dtype=torch.bool)
        return marks.scatter_(1, units.flatten(1), self.has_voice.expand_as(units).flatten(1))[
            :, :-1
        ]
