"""Predicting frame after frame, with the model's own frames as the past."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from stagework.engine.batches import Chunks
from stagework.task import Batch
from stagework.tasks.orchestration.learning.frames import true_past

if TYPE_CHECKING:
    from stagework.tasks.orchestration.learning import Learner

GAP = 5
_PIECES_AT_ONCE = 64
_LEAST_PROBABILITY = 1e-4


def _push(past: Tensor, frame: Tensor) -> Tensor:
    return torch.cat([past[:, 1:], frame[:, None]], 1)


def fill_gaps(
    learner: "Learner", model: nn.Module, chunks: Chunks
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Rows and their probabilities. Gaps tile each piece, and start from the true past."""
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


def _decide(learner: "Learner", model: nn.Module, batch: Batch) -> Tensor:
    """The frame to play. The ensemble rests when the piano does."""
    # A model that learnt on true pasts believes its own mistakes, and drifts. So its answer is
    # blended with the one it gives without a past, which `forget_past` trains.
    both = {name: torch.cat([value, value * (name != "past")]) for name, value in batch.items()}
    with_past, without = model(both)["logits"].chunk(2)
    logits = torch.lerp(without, with_past, learner.settings.model.trust_own_past)
    probabilities = learner.probabilities({"logits": logits}, batch)
    # A fixed threshold falls silent when the model is unsure who plays. Instead take as many of
    # the likeliest notes as give the best expected accuracy.
    ranked = probabilities.sort(1, descending=True).values
    right = ranked.cumsum(1)
    taken = torch.arange(1, ranked.shape[1] + 1, device=ranked.device)
    best = (right / (taken + right[:, -1:] - right)).argmax(1, keepdim=True)
    chosen = probabilities >= ranked.gather(1, best).clamp(min=_LEAST_PROBABILITY)
    return chosen * batch["piano"].amax(1, keepdim=True)


def run_free(learner: "Learner", model: nn.Module, chunks: Chunks) -> np.ndarray:
    """Every row's frame, in bits, from the piano alone.

    A frame is predicted at each cue and held until the next.
    """
    table = chunks.table
    cues = np.flatnonzero(table["cue"])
    durations = np.add.reduceat(table["duration"], cues)
    starts = np.flatnonzero(table["position"][cues] == 0)
    lengths = np.diff(starts, append=len(cues))
    frames = np.zeros((len(cues), -(-learner.units // 8)), np.uint8)
    longest_first = np.argsort(-lengths, kind="stable")
    for first in range(0, len(starts), _PIECES_AT_ONCE):
        pieces = longest_first[first : first + _PIECES_AT_ONCE]
        past = torch.zeros(len(pieces), learner.past_frames, learner.units, device=chunks.device)
        for step in range(lengths[pieces[0]]):
            now = starts[pieces[lengths[pieces] > step]] + step
            batch = {
                **learner.inputs(chunks, cues[now]),
                "past": past[: len(now)],
                "duration": chunks.send(durations[now]),
            }
            frame = _decide(learner, model, batch)
            frames[now] = np.packbits(frame.bool().cpu().numpy(), 1)
            past = _push(batch["past"], frame)
    return frames[np.cumsum(table["cue"]) - 1]
