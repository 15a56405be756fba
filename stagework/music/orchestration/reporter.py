"""Arrange the first test piece, and write it as MIDI, MusicXML and a picture."""

from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.music.orchestration.learner import Learner
from stagework.music.orchestration.predictor import arrange
from stagework.music.orchestration.preprocessor import instrument_names, played_piano
from stagework.music.orchestration.settings import Settings
from stagework.music.piano_rolls import draw_rolls
from stagework.music.scores.score import END, FRAMES_PER_QUARTER, START, VELOCITY, Part, Score
from stagework.music.scores.write_midi import write_midi
from stagework.music.scores.write_musicxml import write_musicxml

_QUARTERS_DRAWN = 48


class Reporter(task.Reporter[Settings]):
    learner: Learner

    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        examples, row = evaluation.examples, evaluation.results["example"][0]
        piano, truth = played_piano(examples, row), examples["ensemble"][row]
        frames = examples["frames"][row]
        tempos: list[Any] = list(map(tuple, examples["tempos"][row].tolist()))
        metres: list[Any] = list(map(tuple, examples["metres"][row].tolist()))
        voices, chunks = None, evaluation.chunks
        if self.learner.settings.model.instruments:
            playing = chunks.table["playing"][evaluation.results["row"][0]]
            voices = dict.fromkeys(np.flatnonzero(playing).tolist(), 0) or None
        parts = arrange(self.learner, evaluation.model, piano, chunks.device, voices)
        write_musicxml(details / "arrangement.musicxml", Score(parts, tempos, metres))
        write_midi(details / "arrangement.mid", Score(parts, tempos, metres))
        write_midi(details / "piano.mid", Score([Part("Piano", 0, piano)], tempos, metres))

        truth = truth.copy()
        quarters = frames / FRAMES_PER_QUARTER
        if (frames[:, 0] != frames[:, 1]).any():  # show it in the piano's time
            truth[:, START : END + 1] = np.interp(
                truth[:, START : END + 1], quarters[:, 1], quarters[:, 0]
            )
        names = instrument_names(examples)
        given = "and the instruments" if voices else "alone"
        panels = {
            f"Input: the piano part of {examples['id'][row]}": {"": piano},
            "Truth": {name: truth[truth[:, VELOCITY] == index] for index, name in enumerate(names)},
            f"Prediction, from the piano part {given}": {part.name: part.notes for part in parts},
        }
        start = max(piano[0, START], quarters[0, 0])
        span = (start, start + _QUARTERS_DRAWN)
        draw_rolls(plots / "piano_roll.png", panels, span, self.learner.fitted.names)
        return {}
