"""An arrangement, as MIDI, for each piano score."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable
from stagework.formats.scores import ENDINGS, read_score
from stagework.formats.scores.midi import write_midi
from stagework.formats.scores.score import Score, note_array
from stagework.prediction import input_source, output_path
from stagework.sources.skips import say_skipped
from stagework.tasks.orchestration.predicting.arranging import arrange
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
