import random
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset, default_collate

from stagework.music.orchestration.data_settings import HEIGHTS, SPANS, TEXTURES
from stagework.music.orchestration.learner import TOLD_SHARE

_PITCHES, _WIDE, _NARROW = 128, 12, 2

collate = default_collate


class Examples(Dataset):
    """Gives a frame with its true past, and the cues before it, from which a past can be played."""

    def __init__(self, learner, table, augment):
        self.piano = torch.tensor(np.unpackbits(table["piano"], 1)).float()
        self.ensemble = torch.tensor(np.unpackbits(table["ensemble"], 1, learner.units)).float()
        self.spans, self.texture = torch.tensor(table["spans"]), torch.tensor(table["texture"])
        self.playing = torch.tensor(table["playing"]).float()
        self.position, self.sounding = table["position"].tolist(), table["sounding"].tolist()
        self.cues, self.cue_of = np.flatnonzero(table["cue"]), np.cumsum(table["cue"]) - 1
        self.frames, train = learner.past_frames, learner.settings.train
        shares = (train.forget_past, train.own_past, TOLD_SHARE) if augment else (0, 0, 0)
        self.forget, self.own, self.told = shares

    def __len__(self):
        return len(self.piano)

    def __getitem__(self, row):
        known = 0 if random.random() < self.forget else min(self.position[row], self.frames)
        past = self.ensemble[row - known : row]
        if known < self.frames:
            past = functional.pad(past, (0, 0, self.frames - known, 0))
        is_own, is_told = random.random() < self.own, random.random() < self.told
        places = np.arange(self.cue_of[row] - self.frames, self.cue_of[row] + 1)
        rows = self.cues[places.clip(0)]
        exists = (places >= 0) & (rows >= row - self.position[row])
        rows[-1] = rows[-1] if is_own else row
        rows = torch.from_numpy(rows)
        return {
            "piano": self.piano[rows],
            "spans": self.spans[rows],
            "texture": self.texture[rows],
            "exists": torch.from_numpy(exists),
            "instruments": (2 * self.playing[row] - 1) * is_told,
            "is_own": is_own,
            "past": past,
            "target": self.ensemble[row],
            "sounding": self.sounding[row],
        }


class Exchange(nn.Module):
    def __init__(self, hidden, dropout):
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.attend = nn.Linear(hidden, 2 * hidden)
        self.digest = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, hidden)
        )

    def forward(self, pitches):
        normed = self.norm(pitches)
        keys, values = self.attend(normed).chunk(2, 2)
        pitches = pitches + (normed @ keys.mT / keys.shape[2] ** 0.5).softmax(2) @ values
        return pitches + self.digest(self.second_norm(pitches))


class Model(nn.Module):
    """A network over the surroundings of each likely pitch."""

    def __init__(self, learner):
        super().__init__()
        settings, normaliser = learner.settings.model, learner.normaliser
        hidden, frames = settings.hidden or 96, learner.past_frames
        self.count = count = len(normaliser.facts["instruments"])
        self.candidates = min(normaliser.facts["most_pitches"], 32)
        player, pitch = torch.tensor(normaliser.arrays["units"]).T
        unit = torch.full((_PITCHES + 2 * _WIDE, count), len(pitch))  # one past the last is silent
        unit[pitch + _WIDE, player] = torch.arange(len(pitch))
        for name, values in {
            "shift": torch.tensor(normaliser.arrays["shift"]),
            "matrix": torch.tensor(normaliser.arrays["matrix"]),
            "owner": functional.one_hot(player, count).float(),
            "unit_pitch": pitch,
            "unit": unit,
        }.items():
            self.register_buffer(name, values, persistent=False)
        self.piano = nn.ModuleDict({"embed": nn.Linear(self.matrix.shape[1], hidden)})
        self.players = nn.Linear(2 * frames * count + 1, hidden)
        self.pitch = nn.Embedding(_PITCHES, hidden)
        wide, narrow = 2 * _WIDE + 1, 2 * _NARROW + 1
        self.surroundings = nn.Linear(
            wide * (count + 1) + narrow * count * (frames - 1) + 4 + count, hidden
        )
        self.exchanges = nn.Sequential(*(Exchange(hidden, settings.dropout) for _ in range(2)))
        self.output = nn.Linear(hidden, count)
        self.elsewhere = nn.Parameter(torch.zeros(len(pitch)))
        layers = nn.Linear(count + TEXTURES + 1, hidden), nn.ReLU(), nn.Dropout(settings.dropout)
        self.setting = nn.ModuleDict({"embed": nn.Sequential(*layers, nn.Linear(hidden, hidden))})
        self.spans = nn.ModuleDict(
            {
                "embed": nn.EmbeddingBag(8 * SPANS, hidden, mode="sum"),
                "heights": nn.Linear(HEIGHTS, hidden, bias=False),
            }
        )
        self.limits = cache(learner.players)  # the instruments' ranges and voices

    def context(self, spans, texture, pitches):
        """Embed for how long each pitch, its octaves and its class sound, and how high it lies."""
        octaves = pitches[..., None] + torch.tensor([0, -12, 12], device=pitches.device)
        places = torch.cat([octaves.clamp(0, _PITCHES - 1), _PITCHES + pitches[..., None] % 12], 2)
        codes = spans.gather(1, places.flatten(1)).view_as(places)
        rows = torch.cat([codes // SPANS, codes % SPANS], 2) + SPANS * torch.arange(8).to(places)
        above = (pitches[..., None] - 60) / 12 - texture[:, None, :HEIGHTS]
        lasting = self.spans["embed"](rows.flatten(0, 1)).unflatten(0, pitches.shape)
        return lasting + self.spans["heights"]((2 * above).tanh())

    def mask(self, batch):
        """Rule out the units of the instruments that are known not to play."""
        return (batch["instruments"] >= 0).float() @ self.owner.T

    @torch.no_grad()
    def own_past(self, batch):
        """Play the earlier cues, from silence."""
        past, limits = torch.zeros_like(batch["past"]), self.limits(batch["past"].device)
        for cue in range(past.shape[1]):
            probabilities = self.frame(batch, cue, past).sigmoid() * self.mask(batch)
            piano = batch["piano"][:, cue]
            notes = limits.choose(probabilities, past[:, -1], piano)
            notes = notes * piano.amax(1, keepdim=True) * batch["exists"][:, cue, None]
            past = torch.cat([past[:, 1:], notes[:, None]], 1)
        return past

    def forward(self, batch):
        past, is_own = batch["past"].clone(), batch["is_own"]
        if is_own.any():
            past[is_own] = self.own_past({name: batch[name][is_own] for name in batch})
        return self.frame(batch, -1, past)

    def frame(self, batch, cue, past):
        piano, texture = batch["piano"][:, cue], batch["texture"][:, cue].float()
        in_last = torch.zeros_like(piano).index_add_(1, self.unit_pitch, past[:, -1]).clamp(max=1)
        wide_piano = functional.pad(piano, (_WIDE, _WIDE))
        octaves = wide_piano[:, : -2 * _WIDE] + wide_piano[:, 2 * _WIDE :]
        tie_break = (torch.arange(_PITCHES, device=piano.device) - 62.3).abs() / 128
        pitches = (8 * piano + 2 * in_last + octaves - tie_break).topk(self.candidates).indices

        notes = past @ self.owner
        height = past @ (self.owner * (self.unit_pitch[:, None] - 60) / 12) / notes.clamp(min=1)
        chord = piano.sum(1, keepdim=True)
        frame = self.piano["embed"]((piano - self.shift) @ self.matrix) / 4 + self.players(
            torch.cat([notes.clamp(max=3).flatten(1), height.flatten(1), chord / 4], 1)
        )
        setting = torch.cat([batch["instruments"], texture, 4 * batch["is_own"][:, None]], 1)
        frame = frame + self.setting["embed"](setting)

        def seen(values, places):
            return values.gather(1, places.flatten(1)).view(*pitches.shape, -1)

        window = pitches[..., None] + torch.arange(2 * _WIDE + 1, device=piano.device)
        near = functional.embedding(window, self.unit)
        nearest = near[:, :, _WIDE - _NARROW : _WIDE + _NARROW + 1]
        *older, last = functional.pad(past, (0, 1)).unbind(1)
        below = seen(piano.cumsum(1), pitches)
        above = chord[..., None] - below
        surroundings = [
            seen(wide_piano, window),
            seen(last, near),
            *(seen(values, nearest) for values in older),
            below / 4,
            above / 4,
            (below <= 1).float(),
            (above == 0).float(),
            ((pitches[..., None] - 60) / 12 - height[:, -1:]) * notes[:, -1:].clamp(max=1),
        ]
        state = self.surroundings(torch.cat(surroundings, 2)) + self.pitch(pitches) + frame[:, None]
        state = state + self.context(batch["spans"][:, cue], texture, pitches)
        chosen = self.output(self.exchanges(state)).flatten(1)
        logits = functional.pad(8 * self.elsewhere, (0, 1)).expand(len(piano), -1)
        return logits.scatter(1, near[:, :, _WIDE].flatten(1), chosen.to(logits.dtype))[:, :-1]

    def loss(self, batch):
        logits = self(batch)
        mask = self.mask(batch)
        probabilities = logits.sigmoid() * mask
        right = (probabilities * batch["target"]).sum(1)
        accuracy = right / (probabilities.sum(1) + batch["sounding"] - right)
        xent = functional.binary_cross_entropy_with_logits(logits, batch["target"], mask)
        return 20 * xent - accuracy.mean()
