"""Run an arranger on its own output, choosing notes that the instruments can play."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.devices.chunks import Chunks
from stagework.music.orchestration.dense import Outputs
from stagework.music.orchestration.frames import true_past
from stagework.store.batching import batches_in_order
from stagework.task import Batch

_LEAST_PROBABILITY = 1e-4
_FIXED_POINT = 1 << 30
EARLIER = "earlier_"  # the prefix of the batch keys that hold the previous cues' inputs
GAP = 5
_PIECES_AT_ONCE = 64
_FRAMES_AT_ONCE = 2048  # gathered together, and read back from the device together


def likeliest_notes(probabilities: Tensor) -> Tensor:
    """Choose the number of likeliest notes that maximises the expected accuracy.

    A fixed threshold would give silence when the model is unsure who plays.
    """
    ranked = probabilities.sort(1, descending=True).values
    # A GPU repeats only a scan of integers exactly.
    right = (ranked.float() * _FIXED_POINT).long().cumsum(1) / _FIXED_POINT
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
        """`limits` maps each playing instrument to its lowest pitch, highest pitch and voices."""
        instrument, pitch = units.T
        sizes = np.bincount(instrument)
        lowest, highest, voices = np.array([limits.get(n, (1, 0, 0)) for n in range(len(sizes))]).T
        padded = np.full((len(sizes), sizes.max()), len(units))
        padded[np.arange(sizes.max()) < sizes[:, None]] = np.arange(len(units))
        in_range = (lowest[instrument] <= pitch) & (pitch <= highest[instrument])
        has_voice = np.arange(min(voices.max(), sizes.max())) < voices[:, None]
        arrays = (instrument, pitch, in_range, padded, has_voice)
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def choose(self, probabilities: Tensor, last: Tensor, held: Tensor) -> Tensor:
        """Choose playable notes, given the ensemble's `last` frame and the piano's `held` pitches.

        An instrument keeps a note that the piano holds, unless it moves on to another.
        """
        probabilities = probabilities * self.in_range
        wanted = likeliest_notes(probabilities * self._within_voices(probabilities))
        moves = self._by_instrument(functional.pad(wanted & (last == 0), (0, 1))).any(2)
        stays = ~moves.index_select(1, self.instrument)
        wanted |= stays & (last * held.index_select(1, self.pitch) > 0)
        return wanted & self._within_voices((probabilities + 1) * wanted)

    def _by_instrument(self, padded: Tensor) -> Tensor:
        places = self.units.flatten().expand(len(padded), -1)  # indexing is several times slower
        return padded.gather(1, places).unflatten(1, self.units.shape)

    def _within_voices(self, scores: Tensor) -> Tensor:
        padded = functional.pad(scores, (0, 1), value=-1)
        best = self._by_instrument(padded).topk(self.has_voice.shape[1], 2).indices
        units = self.units.expand(len(scores), -1, -1).gather(2, best)
        marks = torch.zeros_like(padded, dtype=torch.bool)
        marks.scatter_(1, units.flatten(1), self.has_voice.expand_as(units).flatten(1))
        return marks[:, :-1]


class Arranging(Protocol):
    """What a rollout needs of the task's learner."""

    score_batch_size: int
    units: int
    past_frames: int

    def cues(self, chunks: Chunks) -> tuple[np.ndarray, np.ndarray]: ...

    def inputs(self, chunks: Chunks, rows: np.ndarray, told: np.ndarray | None = None) -> Batch: ...

    def probabilities(self, outputs: Outputs, batch: Batch) -> Tensor: ...

    def trust_in_past(self, model: nn.Module) -> float | None: ...


def _push(past: Tensor, frame: Tensor) -> Tensor:
    return torch.cat([past[:, 1:], frame[:, None]], 1)


def fill_gaps(
    learner: Arranging, model: nn.Module, chunks: Chunks
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Predict runs of `GAP` frames, each from the true past. Yield rows and probabilities."""
    position = np.append(chunks.table["position"], 0)
    starts = np.flatnonzero(position[:-1] % GAP == 0)
    for first in range(0, len(starts), learner.score_batch_size):
        rows = starts[first : first + learner.score_batch_size]
        past = true_past(chunks, rows, learner.past_frames, learner.units)
        while len(rows):
            batch = {**learner.inputs(chunks, rows), "past": past}
            probabilities = learner.probabilities(model(batch), batch)
            yield rows, probabilities
            continuing = np.flatnonzero(position[rows + 1] % GAP)
            past = _push(past, torch.bernoulli(probabilities)).index_select(
                0, chunks.send(continuing)
            )
            rows = rows[continuing] + 1


def _decide(
    learner: Arranging,
    model: Callable[[Batch], Outputs],
    batch: Batch,
    players: Players | None,
    trust: float | None,
) -> Tensor:
    """Choose the notes of the next frame. The ensemble rests when the piano does."""
    if players:
        mask = batch.get("mask", torch.ones_like(batch["past"][:, 0]))
        batch = batch | {"mask": players.in_range * mask}
    if trust is None:
        logits = model(batch | {"is_own": torch.ones_like(batch["duration"])})["logits"]
    else:
        both = {name: torch.cat([data, data * (name != "past")]) for name, data in batch.items()}
        with_past, without = model(both)["logits"].chunk(2)
        logits = torch.lerp(without, with_past, trust)
    probabilities = learner.probabilities({"logits": logits}, batch)
    if players:
        chosen = players.choose(probabilities, batch["past"][:, -1], batch["piano"])
    else:
        chosen = likeliest_notes(probabilities)
    return chosen * batch["piano"].amax(1, keepdim=True)


def run_free(
    learner: Arranging, model: nn.Module, chunks: Chunks, players: Players | None, told: list[bool]
) -> np.ndarray:
    """Predict every row's frame from the piano alone, as packed bits.

    A frame is predicted at each cue and held until the next. There is a run for each of `told`,
    which says whether the model knows the pieces' instruments. They advance together.
    """
    table, runs, trust = chunks.table, len(told), learner.trust_in_past(model)
    cues, durations = learner.cues(chunks)
    starts = np.flatnonzero(table["position"][cues] == 0)
    lengths = np.diff(starts, append=len(cues))
    frames = np.zeros((runs, len(cues), -(-learner.units // 8)), np.uint8)
    longest_first = np.argsort(-lengths, kind="stable")
    for first in range(0, len(starts), _PIECES_AT_ONCE):
        pieces = longest_first[first : first + _PIECES_AT_ONCE].repeat(runs)
        past = torch.zeros(len(pieces), learner.past_frames, learner.units, device=chunks.device)
        longest = lengths[pieces[0]]
        for steps in batches_in_order(np.arange(longest), None, -(-_FRAMES_AT_ONCE // len(pieces))):
            step, lane = np.nonzero(steps[:, None] < lengths[pieces])
            now, run = starts[pieces[lane]] + steps[step], lane % runs
            inputs = learner.inputs(chunks, cues[now], np.take(told, run))
            inputs["duration"] = chunks.send(durations[now])
            sizes, played = np.bincount(step).tolist(), []
            for parts in zip(*(values.split(sizes) for values in inputs.values()), strict=True):
                batch = dict(zip(inputs, parts, strict=True)) | {"past": past[: len(parts[0])]}
                played.append(_decide(learner, model, batch, players, trust))
                past = _push(batch["past"], played[-1])
            frames[run, now] = np.packbits(torch.cat(played).bool().cpu().numpy(), 1)
    return frames[:, np.cumsum(table["cue"]) - 1]


@torch.no_grad()
def with_own_past(
    learner: Arranging, model: nn.Module, batch: Batch, players: Players | None
) -> Batch:
    """Replace the past of the examples marked `is_own` by what the model plays, from silence."""
    earlier = {key[len(EARLIER) :]: batch[key] for key in batch if key.startswith(EARLIER)}
    if not (earlier and model.training):
        return batch
    is_own = batch["is_own"] > 0
    # Selecting rows would force a GPU to synchronise, so there all rows are played.
    chosen = (
        is_own.nonzero()[:, 0] if is_own.is_cpu else torch.arange(len(is_own), device=is_own.device)
    )
    if not len(chosen):
        return batch
    past = batch["past"].new_zeros(len(chosen), *batch["past"].shape[1:])
    unknown = dict.fromkeys(("revealed", "target"), past[:, 0])  # inputs that a NADE needs
    earlier = {name: data.transpose(0, 1).index_select(1, chosen) for name, data in earlier.items()}
    for step in range(learner.past_frames):
        inputs = {name: data[step] for name, data in earlier.items()}
        frame = _decide(learner, model.forward, inputs | unknown | {"past": past}, players, None)
        past = _push(past, frame * inputs["exists"][:, None])
    past = batch["past"].index_copy(0, chosen, past)
    return batch | {"past": torch.where(is_own[:, None, None], past, batch["past"])}
