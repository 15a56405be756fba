"""A whole piano part, arranged."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from stagework.engine.batches import Chunks
from stagework.engine.devices import seed_torch
from stagework.formats.scores.rolls import FRAMES_PER_QUARTER, changes, frame_count, piano_roll
from stagework.formats.scores.score import END, PITCH, START, VELOCITY, Part, note_array, on_grid
from stagework.store.columns import Table
from stagework.tasks.orchestration.encoding import piano_rows
from stagework.tasks.orchestration.learning import Learner
from stagework.tasks.orchestration.learning.rollout import run_free


@torch.no_grad()
def arrange(
    learner: Learner, model: nn.Module, piano: np.ndarray, device: torch.device
) -> list[Part]:
    """The instruments' parts for the piano's notes, with no true past to lean on."""
    level = learner.settings.chunk.level
    roll = piano_roll(piano, frame_count(piano))
    kept = changes(roll) | (level == "frame")
    seed_torch(device, "arrange")
    bits = run_free(learner, model.eval(), Chunks(Table(piano_rows(roll, kept, level)), device))
    return _parts(learner, np.unpackbits(bits, 1, learner.units)[np.cumsum(kept) - 1], piano)


def _parts(learner: Learner, frames: np.ndarray, piano: np.ndarray) -> list[Part]:
    """Notes take the piano's exact times and loudness, and are struck again where its are."""
    grid = on_grid(piano, FRAMES_PER_QUARTER)
    times = np.arange(len(frames) + 1) / FRAMES_PER_QUARTER
    for column in (END, START):
        is_near = np.abs(piano[:, column] * FRAMES_PER_QUARTER - grid[:, column]) <= 0.5
        times[grid[is_near, column]] = piano[is_near, column]
    loudness = np.zeros(len(frames))
    np.maximum.at(loudness, grid[:, START], grid[:, VELOCITY])
    loudness = loudness[np.maximum.accumulate(np.where(loudness > 0, np.arange(len(frames)), 0))]

    instruments = learner.normaliser.facts["instruments"]
    notes: list[list[tuple[float, ...]]] = [[] for _ in instruments]
    for (instrument, pitch), column in zip(
        learner.normaliser.arrays["units"], frames.T, strict=True
    ):
        edges = np.flatnonzero(np.diff(column, prepend=0, append=0))
        struck = grid[grid[:, PITCH] == pitch, START]
        bounds = np.union1d(edges, struck[column[struck] > 0])
        notes[instrument] += [
            (times[start], times[end], pitch, loudness[start])
            for start, end in pairwise(bounds)
            if column[start]
        ]
    return [
        Part(known["name"], known["program"], note_array(own))
        for known, own in zip(instruments, notes, strict=True)
        if own
    ]
