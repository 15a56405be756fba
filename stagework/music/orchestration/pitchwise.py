"""The arranger that shares its weights among all pitches."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.layers.common import Dropout
from stagework.layers.dense import Linear
from stagework.music.orchestration.data_settings import HEIGHTS, SPANS
from stagework.music.orchestration.dense import Outputs, Piano, setting_if_wanted
from stagework.music.orchestration.settings import Model
from stagework.music.orchestration.state import OrchestrationState
from stagework.music.scores.score import PITCHES
from stagework.task import Batch

# Semitones seen on each side: in the present and last frames, and in older ones.
_WIDE, _NARROW = 12, 2
_MOST_CANDIDATES = 32


class Exchange(nn.Module):
    """Lets a frame's pitches attend to each other, since they compete for the same players."""

    def __init__(self, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.attend = Linear(hidden, 2 * hidden)
        self.digest = nn.Sequential(
            Linear(hidden, hidden),
            nn.ReLU(inplace=True),
            Dropout(dropout),
            Linear(hidden, hidden),
        )

    def forward(self, pitches: Tensor) -> Tensor:
        normed = self.norm(pitches)
        keys, values = self.attend(normed).chunk(2, 2)
        # Queries run along the last axis, where a softmax over so few keys is vectorised.
        attention = (torch.bmm(keys, normed.mT) / keys.shape[2] ** 0.5).softmax(1)
        pitches = torch.baddbmm(pitches, attention.mT, values)
        digested: Tensor = self.digest(self.second_norm(pitches).flatten(0, 1))
        return pitches + digested.view_as(pitches)


def _places(unit: Tensor, units: int, frames: int) -> Tensor:
    """Give each pitch's neighbours as indices into the piano and past frames, laid end to end.

    `unit` gives each pitch and instrument's unit, or `units` if it has none. After the frames
    comes a zero, for what lies out of range.
    """
    zero = PITCHES + frames * units

    def around(places: Tensor, reach: int) -> Tensor:
        padded = functional.pad(places, (0, 0, reach, reach), value=zero)
        return padded.unfold(0, 2 * reach + 1, 1).mT.flatten(1)

    *older, last = (
        torch.where(unit < units, PITCHES + frame * units + unit, zero) for frame in range(frames)
    )
    piano = torch.arange(PITCHES)[:, None]
    return torch.cat(
        [around(piano, _WIDE), around(last, _WIDE), *(around(frame, _NARROW) for frame in older)], 1
    )


class Spans(nn.Module):
    """Embeds for how long a pitch, its octaves and its class sound or rest on the piano."""

    places: Tensor
    offsets: Tensor

    def __init__(self, hidden: int) -> None:
        super().__init__()
        pitch = torch.arange(PITCHES)[:, None]
        octaves = (pitch + torch.tensor([0, -12, 12])).clamp(0, PITCHES - 1)
        places = torch.cat([octaves, PITCHES + pitch % 12], 1)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("offsets", SPANS * torch.arange(8), persistent=False)
        self.embed = nn.EmbeddingBag(8 * SPANS, hidden, mode="sum")
        nn.init.normal_(self.embed.weight, std=0.05)
        self.heights = nn.Linear(HEIGHTS, hidden, bias=False)

    def forward(self, batch: Batch, pitches: Tensor) -> Tensor:
        places = functional.embedding(pitches, self.places)
        spans = batch["spans"].gather(1, places.flatten(1)).view_as(places)
        rows = torch.cat([spans // SPANS, spans % SPANS], 2) + self.offsets
        above = (pitches[..., None] - 60) / 12 - batch["texture"][:, None, :HEIGHTS]
        embedded = self.embed(rows.flatten(0, 1)).view(*pitches.shape, -1)
        return embedded + self.heights((2 * above).tanh())


class Pitchwise(nn.Module):
    """A convolution over pitch, so that what it learns in one key serves in all.

    It is computed only at the pitches that are likely to sound: the piano's, then the last
    frame's, then the piano's octaves.
    """

    unit: Tensor
    unit_pitch: Tensor
    places: Tensor
    columns: Tensor
    summaries: Tensor
    remoteness: Tensor

    def __init__(self, fitted: OrchestrationState, settings: Model) -> None:
        super().__init__()
        hidden, frames = settings.hidden or 96, settings.temporal_order - 1
        count = len(fitted.instruments)
        self.candidates = min(fitted.most_pitches, _MOST_CANDIDATES)
        instrument, pitch = torch.tensor(fitted.units).T
        # For each pitch and instrument its unit, or one past the last if it has none.
        unit = torch.full((PITCHES, count), len(pitch))
        unit[pitch, instrument] = torch.arange(len(pitch))
        owner = functional.one_hot(instrument, count).float()
        places = _places(unit, len(pitch), frames)
        # The inverse of `places`. The last column collects the inputs that a pitch does not see.
        last_column = places.shape[1] + 3 + count
        columns = torch.full((PITCHES + frames * len(pitch) + 1, PITCHES), last_column)
        columns[places, torch.arange(PITCHES)[:, None]] = torch.arange(places.shape[1])
        for name, values in {
            "unit": unit,
            "unit_pitch": pitch,
            # `forward` overwrites the added columns with computed features.
            "places": functional.pad(places, (0, 4 + count)),
            "columns": columns,
            "summaries": torch.cat([owner, owner * (pitch[:, None] - 60) / 12], 1),
            # Breaks ties in `topk`, which would otherwise differ between devices.
            "remoteness": (torch.arange(PITCHES) - 62.3).abs() / 128,
        }.items():
            self.register_buffer(name, values, persistent=False)

        self.piano = Piano(fitted, settings, hidden)
        self.players = nn.Linear(2 * frames * count + 1, hidden)
        self.pitch = nn.Embedding(PITCHES, hidden)
        nn.init.normal_(self.pitch.weight, std=0.05)
        self.surroundings = Linear(self.places.shape[1], hidden)
        self.exchanges = nn.Sequential(*(Exchange(hidden, settings.dropout) for _ in range(2)))
        self.output = nn.Linear(hidden, count)
        self.elsewhere = nn.Parameter(torch.full((len(pitch),), -1.0))
        self.setting = setting_if_wanted(fitted, settings, hidden)
        self.spans = Spans(hidden) if settings.context else None

    def _likeliest(self, piano: Tensor, last: Tensor) -> Tensor:
        in_last = torch.zeros_like(piano).scatter_add_(1, self.unit_pitch.expand_as(last), last)
        likelihood = in_last.clamp_(max=1).mul_(2).add_(piano, alpha=8)
        likelihood[:, 12:] += piano[:, :-12]
        likelihood[:, :-12] += piano[:, 12:]
        return likelihood.sub_(self.remoteness).topk(self.candidates).indices

    def gathered(self, known: Tensor, pitches: Tensor) -> Tensor:
        """The pitches' surroundings, shaped (examples, candidates, columns)."""
        places = functional.embedding(pitches, self.places)
        return known.gather(1, places.flatten(1)).view_as(places)

    def scattered(self, known: Tensor, pitches: Tensor) -> Tensor:
        """A sparse form of `gathered` for the CPU. On a GPU it would force a synchronisation."""
        example, place = np.divmod(np.flatnonzero(known.numpy() > 0), known.shape[1])
        columns = self.columns.numpy().take(
            place[:, None] * PITCHES + pitches.numpy().take(example, 0)
        )
        seen = known.new_zeros(*pitches.shape, self.places.shape[1])
        rows = example[:, None] * self.candidates + np.arange(self.candidates)
        seen.numpy().put(rows * seen.shape[2] + columns, 1)
        return seen

    def forward(self, batch: Batch) -> Outputs:
        piano, past = batch["piano"], batch["past"]
        pitches = self._likeliest(piano, past[:, -1])

        notes, height = (past @ self.summaries).chunk(2, 2)
        height = height / notes.clamp(min=1)
        chord = piano.sum(1, keepdim=True)
        players = torch.cat([notes.clamp(max=3).flatten(1), height.flatten(1), chord / 4], 1)
        frame = torch.add(self.players(players), self.piano(batch), alpha=1 / 4)
        frame = frame + self.setting(batch) if self.setting else frame

        known = torch.cat([piano, past.flatten(1), torch.zeros_like(chord)], 1)
        is_dense = not known.is_cpu or torch.compiler.is_compiling()
        seen = (self.gathered if is_dense else self.scattered)(known, pitches)
        below = piano.long().cumsum(1).gather(1, pitches)  # a GPU repeats only integer scans
        above = chord - below
        count = notes.shape[2]
        seen[..., -4 - count : -count] = torch.stack(
            [below / 4, above / 4, below <= 1, above == 0], 2
        )
        interval = (pitches[..., None] - 60) / 12 - height[:, -1:]
        seen[..., -count:] = interval * notes[:, -1:].clamp(max=1)
        state = self.pitch(pitches).add_(self.surroundings(seen)).add_(frame[:, None])
        state = state + self.spans(batch, pitches) if self.spans else state

        chosen = self.output(self.exchanges(state)).flatten(1)
        logits = functional.pad(8 * self.elsewhere, (0, 1)).expand(len(piano), -1)
        units = functional.embedding(pitches, self.unit).flatten(1)
        return {"logits": logits.scatter(1, units, chosen.to(logits.dtype))[:, :-1]}
