"""An arrangement, as MIDI, for each piano score."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework import task
from stagework.core.errors import Unreadable
from stagework.core.log import say_skipped
from stagework.inference.files import input_source, output_path
from stagework.io.scores.read import ENDINGS, read_score
from stagework.io.scores.rolls import FRAMES_PER_QUARTER, changes, frame_count, piano_roll
from stagework.io.scores.score import END, PITCH, START, VELOCITY, Part, Score, note_array, on_grid
from stagework.io.scores.write import write_midi
from stagework.runtime.chunks import Chunks
from stagework.runtime.devices import seed_torch
from stagework.store.columns import Table
from stagework.tasks.orchestration.learner import Learner, run_free
from stagework.tasks.orchestration.preprocessor import piano_rows
from stagework.tasks.orchestration.settings import Settings


class Predictor(task.Predictor[Settings]):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        source = input_source(inputs)
        for file in (file for file in source.files if file.ending in ENDINGS):
            try:
                score = read_score(file.path)
                if not score.pitched:
                    raise Unreadable("it has no pitched notes")
            except Unreadable as error:
                say_skipped(file.name, str(error))
                continue
            piano = note_array(np.concatenate([part.notes for part in score.pitched]))
            parts = arrange(self.learner, self.model, piano, self.device)
            path = output_path(
                output, file.name if file.ending == ".mid" else f"{file.name}.mid", source.files
            )
            write_midi(path, Score(parts, score.tempos, score.metres))
            yield {
                "id": [file.name],
                "output": [str(path)],
                "instruments": [", ".join(part.name for part in parts)],
            }


@torch.no_grad()
def arrange(
    learner: Learner, model: nn.Module, piano: np.ndarray, device: torch.device
) -> list[Part]:
    """Arrange the piano's notes for the instruments, with the model's own frames as the past."""
    level = learner.settings.chunk.level
    roll = piano_roll(piano, frame_count(piano))
    kept = changes(roll) | (level == "frame")
    seed_torch(device, "arrange")
    bits = run_free(learner, model.eval(), Chunks(Table(piano_rows(roll, kept, level)), device))
    return _parts(learner, np.unpackbits(bits, 1, learner.units)[np.cumsum(kept) - 1], piano)


def _parts(learner: Learner, frames: np.ndarray, piano: np.ndarray) -> list[Part]:
    """Turn frames into notes that copy the piano's exact times, loudness and repeated strikes."""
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
