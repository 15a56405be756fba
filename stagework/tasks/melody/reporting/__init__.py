"""A few new melodies, and how much of them is copied from the training tunes."""

from pathlib import Path

import numpy as np

from stagework import task
from stagework.core.files import write_csv
from stagework.formats.scores.melodies import STEPS_PER_QUARTER
from stagework.formats.scores.melodies import Melody as Melody
from stagework.formats.scores.melodies import notes_of as notes_of
from stagework.formats.scores.midi import write_midi
from stagework.formats.scores.score import Part as Part
from stagework.formats.scores.score import Score as Score
from stagework.scoring.piano_rolls import draw_rolls
from stagework.sources.files import tracked_path
from stagework.tasks.melody.learning.models import EventModel
from stagework.tasks.melody.predicting.generation import as_score, generate, read_primer
from stagework.tasks.melody.reporting.copying import copied_shares
from stagework.tasks.melody.settings import Settings

_MOST_DRAWN = 6


class Reporter(task.Reporter[Settings]):
    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        settings, model = self.settings.evaluate, evaluation.model
        if not settings.count or not isinstance(model, EventModel):
            return {}
        given = settings.primer
        source = (
            tracked_path(given, "tasks.melody.evaluate.primer") if isinstance(given, str) else given
        )
        primer = read_primer(source, settings.length)
        samples = generate(model, primer, settings, evaluation.chunks.device)

        made = [sample.events[len(primer.events) :] for sample in samples]
        shares = copied_shares(
            [*made, *evaluation.chunks.table["events"]], evaluation.train["events"]
        )
        names = [f"sample_{number + 1}.mid" for number in range(len(samples))]
        panels = {}
        for name, sample, share in zip(names, samples, shares, strict=False):
            score = as_score(sample)
            write_midi(details / name, score)
            panels[f"{name}: {share:.0%} of its new notes are copied from training tunes"] = {
                "": score.parts[0].notes
            }
        write_csv(
            details / "samples.csv",
            ["file", "copied"],
            zip(names, np.round(shares, 4), strict=False),
        )
        span = (0, settings.length / STEPS_PER_QUARTER)
        draw_rolls(plots / "samples.png", dict(list(panels.items())[:_MOST_DRAWN]), span, legend=[])
        return {
            "samples_copied": float(np.mean(shares[: len(samples)])),
            "test_copied": float(np.mean(shares[len(samples) :])),
        }
