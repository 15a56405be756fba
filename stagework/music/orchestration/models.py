"""Models that give a logit for each unit: each pitch in each instrument's range."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.music.orchestration.dense import Mlp, Nade, Outputs, Recurrent
from stagework.music.orchestration.pitchwise import Pitchwise
from stagework.music.scores.score import PITCHES
from stagework.task import Batch

CERTAIN = 20.0  # a logit
_MOST_NEW = 24  # notes in a frame. Counting them would make a GPU wait
# In semitones: what each note that an instrument already has adds to the cost of another.
_BUSY, _IMPOSSIBLE = 24.0, 1e4
# The cost of giving the top note to the lowest instrument. It is higher with a predicted past.
_OUT_OF_ORDER, _OUT_OF_ORDER_WHEN_FREE = 5.0, 60.0


class Rule(nn.Module):
    """A baseline in which an instrument keeps the notes that the piano still holds.

    Each new note goes to the instrument with the nearest last pitch and register, preferably one
    that is silent.
    """

    instrument: Tensor
    pitch: Tensor
    unit: Tensor
    register: Tensor

    def __init__(self, units: np.ndarray) -> None:
        super().__init__()
        instrument, pitch = torch.tensor(units).T
        count = int(instrument.max()) + 1
        unit = torch.full((PITCHES, count), len(pitch))
        unit[pitch, instrument] = torch.arange(len(pitch))
        ranges = (pitch[instrument == number].float() for number in range(count))
        # Of two with one range, the first in the score plays higher.
        register = torch.stack([pitches.quantile(0.3) for pitches in ranges])
        register -= 1e-3 * torch.arange(count)
        named = {"instrument": instrument, "pitch": pitch, "unit": unit, "register": register}
        for name, values in named.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        piano = batch["piano"]
        past = functional.pad(batch["past"], (0, 1))[..., self.unit]  # by pitch and instrument
        allowed = batch.get("mask", torch.ones_like(batch["past"][:, -1]))
        allowed = functional.pad(allowed, (0, 1))[:, self.unit]
        heights = torch.arange(PITCHES, device=piano.device)[:, None]
        last = self.register.expand(len(piano), -1)
        for frame in past.unbind(1):
            notes = frame.sum(1)
            last = torch.where(notes > 0, (frame * heights).sum(1) / notes.clamp(min=1), last)
        played = past[:, -1] * piano[..., None]
        is_new = (piano - played.sum(2)) > 0
        # From 0 at the bottom to 1 at the top: a note's place in the chord, and a player's.
        in_chord = (piano.long().cumsum(1) - 0.5) / piano.sum(1, keepdim=True).clamp(min=1)
        plays = allowed.amax(1)
        below = plays @ (self.register[:, None] < self.register).float()
        in_ensemble = (below + 0.5) / plays.sum(1, keepdim=True).clamp(min=1)
        costs = (heights - last[:, None]).abs() + _IMPOSSIBLE * (1 - allowed)
        weight = _OUT_OF_ORDER_WHEN_FREE if "is_own" in batch else _OUT_OF_ORDER
        costs += weight * (in_chord[..., None] - in_ensemble[:, None]).abs()
        rows = torch.arange(len(piano), device=piano.device)
        for _ in range(min(int(is_new.sum(1).max()), _MOST_NEW) if piano.is_cpu else _MOST_NEW):
            now = costs + _BUSY * played.sum(1, keepdim=True) + _IMPOSSIBLE * ~is_new[..., None]
            cost, place = now.flatten(1).min(1)
            pitch, instrument = place // len(self.register), place % len(self.register)
            played[rows, pitch, instrument] += (cost < _IMPOSSIBLE).float()
            is_new.scatter_(1, pitch[:, None], False)
        return {"logits": CERTAIN * (2 * played[:, self.pitch, self.instrument] - 1)}


class Repeat(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": CERTAIN * (2 * batch["past"][:, -1] - 1)}


class Random(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": torch.zeros_like(batch["past"][:, -1])}


MODELS: dict[str, Callable[[Any], nn.Module]] = {
    "pitchwise": lambda learner: Pitchwise(learner.fitted, learner.settings.model),
    "recurrent": lambda learner: Recurrent(learner.fitted, learner.settings.model),
    "mlp": lambda learner: Mlp(learner.fitted, learner.settings.model),
    "nade": lambda learner: Nade(learner.fitted, learner.settings.model),
    "random": lambda learner: Random(),
    "repeat": lambda learner: Repeat(),
    "rule": lambda learner: Rule(learner.fitted.units),
}
