"""Arrange each piano score, and write it as MIDI and MusicXML."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework import task
from stagework.config.params import mistakes_in, validate
from stagework.config.section import OneOrMore, Section
from stagework.core.errors import Unreadable
from stagework.devices.chunks import Chunks
from stagework.devices.setup import seed_torch
from stagework.music.orchestration.learner import Learner
from stagework.music.orchestration.preprocessor import piano_context, piano_rows
from stagework.music.orchestration.rollout import run_free
from stagework.music.orchestration.settings import Settings
from stagework.music.scores.instruments import chosen_voices
from stagework.music.scores.read import ENDINGS, read_score
from stagework.music.scores.score import (
    END,
    FRAMES_PER_QUARTER,
    PITCH,
    PITCHES,
    START,
    VELOCITY,
    Part,
    changes,
    frame_count,
    note_array,
    on_grid,
    piano_roll,
    with_dynamics,
)
from stagework.music.scores.write_midi import write_midi
from stagework.music.scores.write_musicxml import write_musicxml
from stagework.sources.files import input_source
from stagework.store.columns import Table

_ENDINGS = (".mid", ".musicxml")


class Options(Section):
    instruments: OneOrMore[str] = []


class Predictor(task.Predictor[Settings]):
    learner: Learner
    options = tuple(Options.model_fields)

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        with mistakes_in("the options"):
            wanted = validate(Options, options).instruments
        voices = chosen_voices(wanted, self.learner.fitted.names) or None
        for file in (file for file in input_source(inputs).files if file.ending in ENDINGS):
            try:
                score = read_score(file.path)
                if not score.pitched:
                    raise Unreadable("it has no pitched notes")
            except Unreadable as error:
                yield _row(file.name, error=str(error))
                continue
            piano = note_array(np.concatenate([part.notes for part in score.pitched]))
            piano = with_dynamics(piano, score.dynamics)
            parts = arrange(self.learner, self.model, piano, self.device, voices)
            stem = file.name.removesuffix(".mid")
            midi, xml = (output / (stem + end) for end in _ENDINGS)
            write_midi(midi, replace(score, parts=parts))
            write_musicxml(xml, replace(score, parts=parts))
            instruments = ", ".join(part.name for part in parts)
            yield _row(file.name, str(midi), instruments)


def _row(name: str, output: str = "", instruments: str = "", error: str = "") -> dict[str, Any]:
    return {"id": [name], "output": [output], "instruments": [instruments], "error": [error]}


@torch.no_grad()
def arrange(
    learner: Learner,
    model: nn.Module,
    piano: np.ndarray,
    device: torch.device,
    voices: Mapping[int, int] | None = None,
) -> list[Part]:
    """Arrange the piano's notes, feeding the model's frames back as its past.

    `voices` maps the chosen instruments' numbers to their voices, where 0 means the usual number.
    """
    level = learner.settings.chunk.level
    roll = piano_roll(piano, frame_count(piano))
    kept = changes(roll) | (level == "frame")
    columns = piano_rows(roll, kept, level) | piano_context(piano, len(roll), np.flatnonzero(kept))
    if voices:
        numbers = np.arange(len(learner.fitted.instruments))
        columns["playing"] = np.tile(np.isin(numbers, list(voices)), (kept.sum(), 1))
    seed_torch(device, "arrange")
    players = learner.players(device, voices)
    chunks = Chunks(Table(columns), device)
    (bits,) = run_free(learner, model.eval(), chunks, players, [bool(voices)])
    frames = np.unpackbits(bits, 1, learner.units)[np.cumsum(kept) - 1]
    return _parts(learner, frames, piano, holds=players is not None)


def _repeated(notes: np.ndarray) -> np.ndarray:
    """Find the times at which a key is struck again just as it is released."""
    starts, ends = notes[:, START], notes[:, END]
    return np.array([time for time in starts if ends[starts < time].max(initial=-1) == time], int)


def _parts(learner: Learner, frames: np.ndarray, piano: np.ndarray, holds: bool) -> list[Part]:
    """Turn frames into notes that copy the piano's exact times, loudness and repeated strikes."""
    grid = on_grid(piano, FRAMES_PER_QUARTER)
    times = np.arange(len(frames) + 1) / FRAMES_PER_QUARTER
    for column in (END, START):
        is_near = np.abs(piano[:, column] * FRAMES_PER_QUARTER - grid[:, column]) <= 0.5
        times[grid[is_near, column]] = piano[is_near, column]
    loudness = np.zeros(len(frames))
    np.maximum.at(loudness, grid[:, START], grid[:, VELOCITY])
    loudness = loudness[np.maximum.accumulate(np.where(loudness > 0, np.arange(len(frames)), 0))]

    of_keys = (grid[grid[:, PITCH] == pitch] for pitch in range(PITCHES))
    strikes = [_repeated(notes) if holds else notes[:, START] for notes in of_keys]
    instruments = learner.fitted.instruments
    notes: list[list[tuple[float, ...]]] = [[] for _ in instruments]
    for (instrument, pitch), column in zip(learner.fitted.units, frames.T, strict=True):
        edges = np.flatnonzero(np.diff(column, prepend=0, append=0))
        struck = strikes[pitch]
        bounds = np.union1d(edges, struck[column[struck] > 0])
        notes[instrument] += [
            (times[start], times[end], pitch, loudness[start])
            for start, end in pairwise(bounds)
            if column[start]
        ]
    return [
        Part(instrument.name, instrument.program, note_array(played))
        for instrument, played in zip(instruments, notes, strict=True)
        if played
    ]
