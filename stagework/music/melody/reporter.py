"""Generate a few melodies, and measure how much of them is copied from the training tunes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework import task
from stagework.core.files import write_csv
from stagework.core.tracking import tracked_path
from stagework.music.melody.events import FIRST_PITCH, STEPS_PER_QUARTER
from stagework.music.melody.models import EventModel
from stagework.music.melody.predictor import as_score, generate, read_primer
from stagework.music.melody.settings import Settings
from stagework.music.piano_rolls import draw_rolls
from stagework.music.scores.write_midi import write_midi

_MOST_DRAWN = 6
STRETCH = 12  # notes


class Reporter(task.Reporter[Settings]):
    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        settings, model = self.settings.evaluate, evaluation.model
        if not settings.count or not isinstance(model, EventModel) or not evaluation.train:
            return {}
        given = settings.primer
        source = (
            tracked_path(given, "tasks.melody.evaluate.primer") if isinstance(given, str) else given
        )
        primer, manner = read_primer(source, settings.metre)
        samples = generate(model, primer, settings, evaluation.chunks.device)

        made = [sample.events[len(primer.events) :] for sample in samples]
        tested = evaluation.chunks.table["events"]
        shares = copied_shares([*made, *tested], evaluation.train["events"])
        names = [f"sample_{number + 1}.mid" for number in range(len(samples))]
        panels = {}
        for name, sample, share in zip(names, samples, shares, strict=False):
            score = as_score(sample, manner)
            write_midi(details / name, score)
            title = f"{name}: {share:.0%} of its new notes are copied from training tunes"
            panels[title] = {"": score.parts[0].notes}
        rows = zip(names, np.round(shares, 4), strict=False)
        write_csv(details / "samples.csv", ["file", "copied"], rows)
        span = (0, settings.length / STEPS_PER_QUARTER)
        draw_rolls(plots / "samples.png", dict(list(panels.items())[:_MOST_DRAWN]), span, legend=[])
        return {
            "samples_copied": float(np.mean(shares[: len(samples)])),
            "test_copied": float(np.mean(shares[len(samples) :])),
        }


def _stretches(events: np.ndarray) -> list[bytes]:
    """Encode the pitches and gaps of the `STRETCH` notes that start at each note."""
    onsets = np.flatnonzero(events >= FIRST_PITCH)
    if len(onsets) < STRETCH:
        return []
    notes = np.stack([events[onsets], np.diff(onsets, append=0)], 1).ravel()
    return [window.tobytes() for window in sliding_window_view(notes, 2 * STRETCH - 1)[::2]]


def copied_shares(melodies: Sequence[np.ndarray], sources: Iterable[np.ndarray]) -> list[float]:
    """For each melody, the share of its notes that lie in a stretch that some source has too."""
    stretches = [_stretches(events) for events in melodies]
    sought = set().union(*stretches)
    copied = {stretch for source in sources for stretch in _stretches(source) if stretch in sought}
    marks = ([stretch in copied for stretch in of_melody] for of_melody in stretches)
    return [float((np.convolve(row, np.ones(STRETCH)) > 0).mean()) if row else 0.0 for row in marks]
