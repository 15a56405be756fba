"""Running an arranger on its own output."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from stagework.models.arranging.choosing import Players, likeliest_notes
from stagework.models.arranging.frames import true_past
from stagework.models.arranging.inputs import Outputs
from stagework.runtime.batching import batches_in_order
from stagework.runtime.chunks import Chunks
from stagework.task import Batch

EARLIER = "earlier_"  # starts the names of the inputs at the cues before
GAP = 5
_PIECES_AT_ONCE = 64
_FRAMES_AT_ONCE = 2048  # gathered together, and read back from the device together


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
            goes_on = np.flatnonzero(position[rows + 1] % GAP)
            past = _push(past, torch.bernoulli(probabilities)).index_select(0, chunks.send(goes_on))
            rows = rows[goes_on] + 1


def _decide(
    learner: Arranging,
    model: Callable[[Batch], Outputs],
    batch: Batch,
    players: Players | None,
    trust: float | None,
) -> Tensor:
    """Choose the notes of the next frame. The ensemble rests when the piano does."""
    if players:
        batch = batch | {
            "mask": players.in_range * batch.get("mask", torch.ones_like(batch["past"][:, 0]))
        }
    if trust is None:
        logits = model(batch | {"is_own": torch.ones_like(batch["duration"])})["logits"]
    else:
        both = {name: torch.cat([own, own * (name != "past")]) for name, own in batch.items()}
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
            for parts in zip(*(own.split(sizes) for own in inputs.values()), strict=True):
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
    earlier = {name[len(EARLIER) :]: own for name, own in batch.items() if name.startswith(EARLIER)}
    if not (earlier and model.training):
        return batch
    is_own = batch["is_own"] > 0
    # Picking them would make a GPU wait, so there all are played.
    chosen = (
        is_own.nonzero()[:, 0] if is_own.is_cpu else torch.arange(len(is_own), device=is_own.device)
    )
    if not len(chosen):
        return batch
    past = torch.zeros_like(batch["past"][chosen])
    unknown = dict.fromkeys(("revealed", "target"), past[:, 0])  # a NADE's
    for step in range(learner.past_frames):
        inputs = {name: own[chosen, step] for name, own in earlier.items()}
        frame = _decide(learner, model.forward, inputs | unknown | {"past": past}, players, None)
        past = _push(past, frame * inputs["exists"][:, None])
    past = batch["past"].index_copy(0, chosen, past)
    return batch | {"past": torch.where(is_own[:, None, None], past, batch["past"])}
