"""Models that give a logit for each unit: each pitch in each instrument's range."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.io.scores.context import HEIGHTS, LOUDNESS, SPANS, TEXTURES
from stagework.models.arranging.rule import CERTAIN, Rule
from stagework.models.layers import Dropout, EmbeddingSum
from stagework.store.normaliser import Normaliser
from stagework.task import Batch
from stagework.tasks.orchestration.settings import Model

PITCHES = 128
Outputs = dict[str, Tensor]  # `logits`, and from a NADE in training also `hidden`


class Repeat(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": CERTAIN * (2 * batch["past"][:, -1] - 1)}


class Random(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": torch.zeros_like(batch["past"][:, -1])}


class Piano(nn.Module):
    """Embeds the normalised piano frame, and its duration if that is an input."""

    shift: Tensor
    matrix: Tensor

    def __init__(self, normaliser: Normaliser, settings: Model, hidden: int) -> None:
        super().__init__()
        for name in ("shift", "matrix"):
            self.register_buffer(name, torch.tensor(normaliser.arrays[name]), persistent=False)
        self.with_duration = settings.duration
        self.embed = nn.Linear(self.matrix.shape[1] + settings.duration, hidden)

    def forward(self, batch: Batch) -> Tensor:
        frame = (batch["piano"] - self.shift) @ self.matrix
        if self.with_duration:
            frame = torch.cat([frame, batch["duration"].log()[:, None]], 1)
        embedded: Tensor = self.embed(frame)
        return embedded


class Setting(nn.Module):
    """Embeds what else is known of a frame: who plays, the texture, and whose the past is."""

    def __init__(self, normaliser: Normaliser, settings: Model, hidden: int) -> None:
        super().__init__()
        widths = {
            "instruments": len(normaliser.facts["instruments"]) * settings.instruments,
            "texture": TEXTURES * settings.context,
        }
        self.names = [name for name, width in widths.items() if width]
        self.embed = nn.Sequential(
            nn.Linear(sum(widths.values()) + 1, hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(hidden, hidden),
        )
        if settings.context:  # so that a model that has seen no dynamics ignores them
            self.embed[0].weight.data[:, widths["instruments"] :][:, LOUDNESS] = 0  # type: ignore[index]

    def forward(self, batch: Batch) -> Tensor:
        is_own = batch.get("is_own", torch.zeros_like(batch["duration"]))[:, None]
        known = torch.cat([*(batch[name].float() for name in self.names), 4 * is_own], 1)
        embedded: Tensor = self.embed(known)
        return embedded


def _setting(normaliser: Normaliser, settings: Model, hidden: int) -> Setting | None:
    is_wanted = settings.instruments or settings.context
    return Setting(normaliser, settings, hidden) if is_wanted else None


class Links(nn.Module):
    """Each unit's own bias, and its direct links from its pitch on the piano and its last value."""

    pitch: Tensor

    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.register_buffer(
            "pitch", torch.tensor(normaliser.arrays["units"][:, 1]), persistent=False
        )
        self.bias, self.piano, self.last = (
            nn.Parameter(torch.full(self.pitch.shape, v)) for v in (-1.0, 0.75, 0.25)
        )

    def forward(self, batch: Batch) -> Tensor:
        on_piano = batch["piano"].index_select(1, self.pitch)
        # These logits must grow large, which small steps on plain weights would take too long for.
        linked: Tensor = 8 * (self.bias + self.piano * on_piano + self.last * batch["past"][:, -1])
        return linked


class Mlp(nn.Module):
    """Reads the past frames side by side."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        self.units, self.hidden = len(normaliser.arrays["units"]), settings.hidden or 256
        self.piano = Piano(normaliser, settings, self.hidden)
        self.past = self.past_reader(settings)
        self.mix = nn.Sequential(
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(2 * self.hidden, self.hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
        )
        self.output = nn.Linear(self.hidden, self.units, bias=False)
        self.links = Links(normaliser)
        self.setting = _setting(normaliser, settings, self.hidden)

    def past_reader(self, settings: Model) -> nn.Module:
        return nn.Sequential(
            nn.Flatten(), nn.Linear((settings.temporal_order - 1) * self.units, self.hidden)
        )

    def context(self, batch: Batch) -> Tensor:
        piano = self.piano(batch) + self.setting(batch) if self.setting else self.piano(batch)
        context: Tensor = self.mix(torch.cat([piano, self.past(batch["past"])], 1))
        return context

    def forward(self, batch: Batch) -> Outputs:
        return {"logits": self.output(self.context(batch)) + self.links(batch)}


class LastState(nn.GRU):
    def forward(self, frames: Tensor) -> Tensor:  # type: ignore[override]
        state: Tensor = super().forward(frames)[1][-1]
        return state


class Recurrent(Mlp):
    """Reads the past frames with a GRU."""

    def past_reader(self, settings: Model) -> nn.Module:
        return LastState(self.units, self.hidden, batch_first=True)


class Nade(Mlp):
    """An orderless NADE: each unit also depends on the units of its frame that are known so far."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__(normaliser, settings)
        self.orderings, width = settings.num_ordering, self.hidden // 2
        self.start = nn.Linear(self.hidden, width)
        self.value, self.mask, self.correction = (
            nn.Parameter(scale * torch.randn(self.units, width)) for scale in (0.3, 0.01, 0.05)
        )

    def forward(self, batch: Batch) -> Outputs:
        context = self.context(batch)
        base, state = self.output(context) + self.links(batch), self.start(context)
        if not self.training:
            return {"logits": self.sample(base, state).logit(1e-7)}
        revealed = batch["revealed"]
        return {
            "logits": self.given(base, state, batch["target"], revealed),
            "hidden": 1 - revealed,
        }

    def given(self, base: Tensor, state: Tensor, values: Tensor, revealed: Tensor) -> Tensor:
        state = state + (values * revealed) @ self.value + revealed @ self.mask
        return base + state.relu() @ self.correction.T

    def sample(self, base: Tensor, state: Tensor) -> Tensor:
        """Each unit's probability when its turn comes, averaged over random orders.

        All frames and all orderings advance together, a unit at a time.
        """
        order = torch.rand(self.orderings, self.units, device=base.device).argsort(1).T
        bases = base.T[order][..., None]  # (turn, ordering, frame, 1)
        thresholds = torch.rand_like(bases).logit_()
        state = state.expand(self.orderings, -1, -1).clone()
        logits = []
        weights = (
            self.correction[order][..., None],
            self.value[order][:, :, None],
            self.mask[order][:, :, None],
        )
        for own, threshold, correction, value, mask in zip(
            bases, thresholds, *weights, strict=True
        ):
            logits.append(torch.baddbmm(own, state.relu(), correction))
            state.add_(torch.where(logits[-1] > threshold, value, 0).add_(mask))
        by_turn = torch.stack(logits)[..., 0].sigmoid()
        return by_turn.gather(0, order.argsort(0)[..., None].expand_as(by_turn)).mean(1).T


# Semitones seen on each side: in the present and last frames, and in older ones.
_WIDE, _NARROW = 12, 2
_MOST_CANDIDATES = 32


class Exchange(nn.Module):
    """Lets a frame's pitches attend to each other, since they compete for the same players."""

    def __init__(self, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.attend = nn.Linear(hidden, 2 * hidden)
        self.digest = nn.Sequential(
            nn.Linear(hidden, hidden),
            nn.ReLU(inplace=True),
            Dropout(dropout),
            nn.Linear(hidden, hidden),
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
        self.embed = EmbeddingSum(8 * SPANS, hidden)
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

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        hidden, frames = settings.hidden or 96, settings.temporal_order - 1
        count = len(normaliser.facts["instruments"])
        self.candidates = min(normaliser.facts["most_pitches"], _MOST_CANDIDATES)
        instrument, pitch = torch.tensor(normaliser.arrays["units"]).T
        # For each pitch and instrument its unit, or one past the last if it has none.
        unit = torch.full((PITCHES, count), len(pitch))
        unit[pitch, instrument] = torch.arange(len(pitch))
        owner = functional.one_hot(instrument, count).float()
        places = _places(unit, len(pitch), frames)
        # The other way round. The last column takes what a pitch does not see.
        columns = torch.full(
            (PITCHES + frames * len(pitch) + 1, PITCHES), places.shape[1] + 3 + count
        )
        columns[places, torch.arange(PITCHES)[:, None]] = torch.arange(places.shape[1])
        for name, values in {
            "unit": unit,
            "unit_pitch": pitch,
            # The columns added here are overwritten with what no look-up gives.
            "places": functional.pad(places, (0, 4 + count)),
            "columns": columns,
            "summaries": torch.cat([owner, owner * (pitch[:, None] - 60) / 12], 1),
            # It settles ties, which devices would otherwise settle differently.
            "remoteness": (torch.arange(PITCHES) - 62.3).abs() / 128,
        }.items():
            self.register_buffer(name, values, persistent=False)

        self.piano = Piano(normaliser, settings, hidden)
        self.players = nn.Linear(2 * frames * count + 1, hidden)
        self.pitch = nn.Embedding(PITCHES, hidden)
        nn.init.normal_(self.pitch.weight, std=0.05)
        self.surroundings = nn.Linear(self.places.shape[1], hidden)
        self.exchanges = nn.Sequential(*(Exchange(hidden, settings.dropout) for _ in range(2)))
        self.output = nn.Linear(hidden, count)
        self.elsewhere = nn.Parameter(torch.full((len(pitch),), -1.0))
        self.setting = _setting(normaliser, settings, hidden)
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
        below = piano.cumsum(1).gather(1, pitches)
        above = chord - below
        count = notes.shape[2]
        seen[..., -4 - count : -count] = torch.stack(
            [below / 4, above / 4, below <= 1, above == 0], 2
        )
        seen[..., -count:] = ((pitches[..., None] - 60) / 12 - height[:, -1:]) * notes[
            :, -1:
        ].clamp(max=1)
        state = self.pitch(pitches).add_(self.surroundings(seen)).add_(frame[:, None])
        state = state + self.spans(batch, pitches) if self.spans else state

        chosen = self.output(self.exchanges(state)).flatten(1)
        logits = functional.pad(8 * self.elsewhere, (0, 1)).expand(len(piano), -1)
        units = functional.embedding(pitches, self.unit).flatten(1)
        return {"logits": logits.scatter(1, units, chosen.to(logits.dtype))[:, :-1]}


def _network(kind: Callable[[Normaliser, Model], nn.Module]) -> Callable[[Any], nn.Module]:
    return lambda learner: kind(learner.normaliser, learner.settings.model)


MODELS: dict[str, Callable[[Any], nn.Module]] = {
    "pitchwise": _network(Pitchwise),
    "recurrent": _network(Recurrent),
    "mlp": _network(Mlp),
    "nade": _network(Nade),
    "random": lambda learner: Random(),
    "repeat": lambda learner: Repeat(),
    "rule": lambda learner: Rule(learner.normaliser.arrays["units"]),
}
