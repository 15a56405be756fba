"""Melodies from any folder of scores."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable, Unsuitable
from stagework.core.hashing import stable_hash
from stagework.formats.scores import read_scores, score_files
from stagework.formats.scores.corpus import corpus_source
from stagework.formats.scores.melodies import Melody, melodies_of
from stagework.formats.scores.score import Score
from stagework.sources.files import Source
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.splitting import linked_groups
from stagework.tasks.melody.reading import toy
from stagework.tasks.melody.reading.variants import variant_pairs
from stagework.tasks.melody.settings import Ingest, Settings


def _usable(score: Score, settings: Ingest) -> list[Melody] | Unreadable:
    if not score.pitched:
        return Unsuitable("it has only drums" if score.parts else "it has no notes")
    long = [
        melody
        for melody in melodies_of(score, settings.max_steps)
        if melody.bar_count >= settings.min_bars
    ]
    if not long:
        return Unsuitable(f"no line runs for {settings.min_bars} bars without a bar of silence")
    varied = [melody for melody in long if melody.pitch_classes >= settings.min_pitch_classes]
    return varied or Unsuitable(
        f"its lines have fewer than {settings.min_pitch_classes} pitch classes"
    )


def _parse(path: Path, settings: Ingest) -> list[list[Melody] | Unreadable]:
    """For each of the file's tunes, its melodies or why it has none."""
    return [
        score if isinstance(score, Unreadable) else _usable(score, settings)
        for score in read_scores(path)
    ]


class Reader(task.Reader[Settings]):
    # music21's Essen collection is left out: its terms are non-commercial.
    named_sets = {"folk": lambda: corpus_source("oneills1850/*.abc", "ryansMammoth/*.abc")}

    def write_toy(self, folder: Path) -> None:
        toy.write_toy(folder)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        files = score_files(source, skips)
        parsed = parse_all(
            partial(_parse, settings=self.settings.ingest), [file.path for file in files]
        )
        found: list[tuple[str, str, str, Melody]] = []
        for file, tunes in zip(files, parsed, strict=True):
            outcomes = [tunes] if isinstance(tunes, Unreadable) else tunes
            for number, melodies in enumerate(outcomes, 1):
                tune = f"{file.name} tune {number}" if len(outcomes) > 1 else file.name
                if isinstance(melodies, Unreadable):
                    skips.failed(tune, melodies)
                    continue
                for line, melody in enumerate(melodies, 1):
                    found.append(
                        (
                            file.name,
                            tune,
                            f"{tune} line {line}" if len(melodies) > 1 else tune,
                            melody,
                        )
                    )
        if not found:
            return
        names, tune_names, ids, melodies = map(list, zip(*found, strict=True))
        events = [melody.events for melody in melodies]
        yield {
            "file": names,
            "id": ids,
            "group": _with_variants(tune_names, events),
            "fingerprint": [stable_hash(steps.tobytes()) for steps in events],
            "events": events,
            "bars": [melody.bars for melody in melodies],
        }


def _with_variants(tunes: list[str], events: list[np.ndarray]) -> list[str]:
    links = np.array([*((index, index) for index in range(len(tunes))), *variant_pairs(events)])
    groups = linked_groups(np.array(tunes)[links.ravel()], np.arange(len(links)).repeat(2))
    return groups[: 2 * len(tunes) : 2].tolist()
