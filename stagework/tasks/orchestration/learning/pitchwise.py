"""A model that shares its weights across pitch: what it learns in one key serves in all."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.engine.layers import Dropout
from stagework.store.normaliser import Normaliser
from stagework.task import Batch
from stagework.tasks.orchestration.learning.models import PITCHES, Outputs, Piano
from stagework.tasks.orchestration.settings import Model

_WIDE, _NARROW = (
    12,
    2,
)  # semitones seen on each side: in the present and last frames, and in older ones
_MOST_CANDIDATES = 32


class Exchange(nn.Module):
    """Lets a frame's pitches attend to each other, since they compete for the same players."""

    def __init__(self, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.attend = nn.Linear(hidden, 2 * hidden)
        self.digest = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ReLU(), Dropout(dropout), nn.Linear(hidden, hidden)
        )

    def forward(self, pitches: Tensor) -> Tensor:
        normed = self.norm(pitches)
        keys, values = self.attend(normed).chunk(2, 2)
        pitches = pitches + (normed @ keys.mT / keys.shape[2] ** 0.5).softmax(2) @ values
        return torch.add(pitches, self.digest(self.second_norm(pitches)))


class Pitchwise(nn.Module):
    """A convolution over pitch, computed only at the pitches that are likely to sound.

    Those are the piano's, then the last frame's, then the piano's octaves.
    """

    cell: Tensor
    unit: Tensor

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        hidden, frames = settings.hidden or 96, settings.temporal_order - 1
        self.instruments = count = len(normaliser.facts["instruments"])
        self.candidates = min(normaliser.facts["most_pitches"], _MOST_CANDIDATES)
        instrument, pitch = torch.tensor(normaliser.arrays["units"]).T
        self.register_buffer("cell", pitch * count + instrument, persistent=False)
        # For each pitch and instrument its unit, or one past the last if it has none.
        unit = torch.full((PITCHES * count,), len(pitch)).index_copy_(
            0, self.cell, torch.arange(len(pitch))
        )
        self.register_buffer(
            "unit",
            functional.pad(unit.view(PITCHES, count), (0, 0, _WIDE, _WIDE), value=len(pitch)),
            persistent=False,
        )

        self.piano = Piano(normaliser, settings, hidden)
        self.players = nn.Linear(2 * frames * count + 1, hidden)
        self.pitch = nn.Embedding(PITCHES, hidden)
        nn.init.normal_(self.pitch.weight, std=0.05)
        wide, narrow = 2 * _WIDE + 1, 2 * _NARROW + 1
        self.surroundings = nn.Linear(
            wide * (count + 1) + narrow * count * (frames - 1) + 4 + count, hidden
        )
        self.exchanges = nn.Sequential(*(Exchange(hidden, settings.dropout) for _ in range(2)))
        self.output = nn.Linear(hidden, count)
        self.elsewhere = nn.Parameter(torch.full((len(pitch),), -1.0))

    def forward(self, batch: Batch) -> Outputs:
        piano, past = batch["piano"], functional.pad(batch["past"], (0, 1))
        examples, frames, units = batch["past"].shape
        cell_pitch, player = self.cell // self.instruments, self.cell % self.instruments
        in_last = (
            torch.zeros_like(piano).index_add_(1, cell_pitch, batch["past"][:, -1]).clamp_(max=1)
        )
        wide_piano = functional.pad(piano, (_WIDE, _WIDE))
        octaves = wide_piano[:, : -2 * _WIDE] + wide_piano[:, 2 * _WIDE :]
        every_pitch = torch.arange(PITCHES, device=piano.device)
        # The last term settles ties, which devices would otherwise settle differently.
        likelihood = 8 * piano + 2 * in_last + octaves - (every_pitch - 62.3).abs() / 128
        pitches = likelihood.topk(self.candidates).indices

        owner = functional.one_hot(player, self.instruments).to(piano.dtype)
        notes = batch["past"] @ owner
        height = batch["past"] @ (owner * (cell_pitch[:, None] - 60) / 12) / notes.clamp(min=1)
        chord = piano.sum(1, keepdim=True)
        frame = self.piano(batch) / 4 + self.players(
            torch.cat([notes.clamp(max=3).flatten(1), height.flatten(1), chord / 4], 1)
        )

        window = pitches[..., None] + torch.arange(2 * _WIDE + 1, device=piano.device)
        near = self.unit.index_select(0, window.flatten()).view(*window.shape, -1)
        nearest = near[:, :, _WIDE - _NARROW : _WIDE + _NARROW + 1].flatten(1)
        below = piano.cumsum(1).gather(1, pitches)[..., None]
        above = chord[..., None] - below
        shape = (examples, self.candidates, -1)
        seen = [
            wide_piano.gather(1, window.flatten(1)).view(shape),
            past[:, -1].gather(1, near.flatten(1)).view(shape),
            *(past[:, older].gather(1, nearest).view(shape) for older in range(frames - 1)),
            below / 4,
            above / 4,
            (below <= 1).to(piano.dtype),
            (above == 0).to(piano.dtype),
            ((pitches[..., None] - 60) / 12 - height[:, -1:]) * notes[:, -1:].clamp(max=1),
        ]
        state = self.surroundings(torch.cat(seen, 2)) + self.pitch(pitches) + frame[:, None]
        chosen = self.output(self.exchanges(state)).flatten(1)
        logits = functional.pad(8 * self.elsewhere, (0, 1)).expand(examples, -1)
        return {
            "logits": logits.scatter(1, near[:, :, _WIDE].flatten(1), chosen.to(logits.dtype))[
                :, :units
            ]
        }
