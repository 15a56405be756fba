"""New melodies, as MIDI, from a primer or from nothing."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stagework import task
from stagework.core.errors import StageworkError
from stagework.core.params import checked
from stagework.formats.scores.midi import write_midi
from stagework.prediction import input_source, is_path, output_path
from stagework.tasks.melody.learning import models
from stagework.tasks.melody.predicting.generation import as_score, generate, read_primer
from stagework.tasks.melody.settings import Evaluate, Settings


class Predictor(task.Predictor[Settings]):
    options = tuple(Evaluate.model_fields)

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        if not isinstance(self.model, models.EventModel):
            raise StageworkError("this model carries no state, so it cannot generate.")
        primer = (
            {} if inputs is None else {"primer": str(inputs) if is_path(inputs) else list(inputs)}
        )
        settings = checked(Evaluate, options | primer)
        given = settings.primer
        files = input_source(given).files if isinstance(given, str) else []
        start = read_primer(Path(given) if isinstance(given, str) else given, settings.length)
        for number, melody in enumerate(
            generate(self.model, start, settings, self.device) if settings.count else [], 1
        ):
            path = output_path(output, f"sample_{number}.mid", files)
            write_midi(path, as_score(melody))
            yield {"id": [number], "output": [str(path)]}
