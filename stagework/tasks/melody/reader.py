"""Melodies from any folder of scores."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable, Unsuitable
from stagework.core.hashing import stable_hash
from stagework.core.temporary import TemporaryFolder
from stagework.io.scores.corpus import corpus_source
from stagework.io.scores.melodies import Melody, melodies_of
from stagework.io.scores.read import read_scores, score_files
from stagework.io.scores.score import Score
from stagework.io.scores.variants import variant_pairs
from stagework.io.sources.files import Source
from stagework.io.sources.parallel import parse_all
from stagework.io.sources.skips import Skips
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.identity import SPLIT_ANCHOR
from stagework.store.splits import linked_groups
from stagework.tasks.melody.data_settings import DataSections, Ingest
from stagework.tasks.melody.toy import write_toy

_COLUMNS = ("file", "id", "group", "fingerprint", SPLIT_ANCHOR, "events", "bars")
_BLOCK_MELODIES = 256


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
        for score in read_scores(path, settings.encoding)
    ]


class Reader(task.Reader[DataSections]):
    # music21's Essen collection is left out: its terms are non-commercial.
    named_sets = {"folk": lambda: corpus_source("oneills1850/*.abc", "ryansMammoth/*.abc")}

    def write_toy(self, folder: Path) -> None:
        write_toy(folder)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        # Groups are known only once every tune is read, so the tunes wait on disk.
        self.meta["groups_from"] = "being lines or variants of one tune"
        with closing(TemporaryFolder()) as folder:
            found = self._melodies(source, skips)
            with TableWriter(folder.path / "melodies.h5") as writer:
                while block := list(islice(found, _BLOCK_MELODIES)):
                    writer.append(Table(dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))))
            if not writer.rows:
                return
            melodies = read_table(writer.path)
            groups = _with_variants(list(melodies["group"]), melodies["events"])
            for rows, some in melodies.blocks(np.arange(len(melodies))):
                yield {**some.columns, "group": groups[rows].tolist()}

    def _melodies(self, source: Source, skips: Skips) -> Iterator[tuple[Any, ...]]:
        files = score_files(source, skips)
        parsed = parse_all(
            partial(_parse, settings=self.settings.ingest), [file.path for file in files]
        )
        for file, tunes in zip(files, parsed, strict=True):
            outcomes = [tunes] if isinstance(tunes, Unreadable) else tunes
            for number, melodies in enumerate(outcomes, 1):
                tune = f"{file.name} tune {number}" if len(outcomes) > 1 else file.name
                if isinstance(melodies, Unreadable):
                    skips.failed(tune, melodies)
                    continue
                anchor = stable_hash(melodies[0].events.tobytes())
                for line, melody in enumerate(melodies, 1):
                    name = f"{tune} line {line}" if len(melodies) > 1 else tune
                    fingerprint = stable_hash(melody.events.tobytes())
                    yield file.name, name, tune, fingerprint, anchor, melody.events, melody.bars


def _with_variants(tunes: list[str], events: Iterable[np.ndarray]) -> np.ndarray:
    links = np.array([*((index, index) for index in range(len(tunes))), *variant_pairs(events)])
    names, tune_of = np.unique(np.array(tunes, object), return_inverse=True)
    groups = linked_groups(tune_of[links.ravel()], np.arange(len(links)).repeat(2))
    return names[groups[: 2 * len(tunes) : 2]]
