"""Add the worst mistakes to the target's report, each with a player and a spectrogram."""

from pathlib import Path

import numpy as np

from stagework.core.files import write_json
from stagework.inputs.audio.files import RATE, write_recording
from stagework.inputs.audio.spectra import log_mel
from stagework.report.page import PLAYERS
from stagework.report.pictures import picture
from stagework.supervised import reporter
from stagework.supervised.reporter import answer_titles
from stagework.task import Evaluation

_MOST_SHOWN, _COLUMNS, _MOST_SECONDS = 12, 4, 10


class Reporter(reporter.Reporter):
    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        more = super().write(evaluation, plots, details)
        if not len(rows := self.mistakes[0][:_MOST_SHOWN]):
            return more
        titles = answer_titles(evaluation, self.learner.target, rows, 24)
        examples, players = evaluation.examples.take(evaluation.results["example"][rows]), []
        lines = -(-len(rows) // _COLUMNS)
        with picture(plots / "mistakes.png", 10, 0.4 + 1.9 * lines) as figure:
            figure.suptitle("The worst mistakes, as log-mel spectrograms over seconds")
            for place, title in enumerate(titles):
                samples = _loudest_part(examples["samples"][place])
                write_recording(details / (file := f"recordings/{place + 1}.flac"), samples)
                players.append({"file": file, "id": examples["id"][place], "title": title})
                axes = figure.add_subplot(lines, _COLUMNS, place + 1)
                extent = 0, len(samples) / RATE, 0, 1
                axes.imshow(
                    log_mel(samples).T, "magma", origin="lower", aspect="auto", extent=extent
                )
                axes.set_title(title, fontsize=8)
                axes.set_yticks([])
        write_json(details / PLAYERS, players)
        return more


def _loudest_part(samples: np.ndarray) -> np.ndarray:
    most = _MOST_SECONDS * RATE
    start = np.clip(np.abs(samples).argmax() - most // 2, 0, max(len(samples) - most, 0))
    return samples[start : start + most]
