"""Read melodies from a folder of scores."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagework import task
from stagework.core.errors import Unreadable, Unsuitable
from stagework.core.hashing import stable_hash
from stagework.music.melody.data_settings import DataSections, Ingest
from stagework.music.melody.events import FIRST_PITCH, Melody, melodies_of
from stagework.music.scores.read import corpus_source, read_scores, score_files
from stagework.music.scores.score import Part, Score, note_array
from stagework.music.scores.write_midi import write_midi
from stagework.sources.files import Source
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.store.columns import Table, ranges
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.identity import SPLIT_ANCHOR
from stagework.store.splits import linked_groups

_INTERVALS = 9  # in a figure
_SHARED = 0.2  # the share of the smaller melody's figures that makes two melodies variants
_MOST_HOLDERS = 100  # melodies compared for one figure, which bounds the work on common ones
_SCALE = np.array([60, 62, 64, 65, 67, 69, 71, 72, 74, 76])
_BEATS = [[1.0], [0.5, 0.5]]
_TUNES = 40
_COLUMNS = ("file", "id", "group", "fingerprint", SPLIT_ANCHOR, "events", "bars")
_BLOCK_MELODIES = 256


def _figures(events: np.ndarray) -> np.ndarray:
    """Encode each run of pitch intervals as a number that ignores key, octave and rhythm."""
    intervals = np.mod(np.diff(events[events >= FIRST_PITCH].astype(np.int64)), 12)
    intervals = intervals[intervals != 0]
    length = min(len(intervals), _INTERVALS)
    return np.unique(sliding_window_view(intervals, length) @ 12 ** np.arange(length))


def variant_pairs(melodies: Iterable[np.ndarray]) -> Iterator[tuple[int, int]]:
    figures = [_figures(events) for events in melodies]
    sizes = np.array(list(map(len, figures)))
    every = np.concatenate(figures)
    holders = np.arange(len(figures), dtype=np.int32).repeat(sizes)[every.argsort(kind="stable")]
    every.sort()
    for index, codes in enumerate(figures):
        first = every.searchsorted(codes)
        counts = np.minimum(every.searchsorted(codes, "right") - first, _MOST_HOLDERS)
        others = holders[np.repeat(first, counts) + ranges(counts)]
        others, shared = np.unique(others[others < index], return_counts=True)
        for other in others[shared >= _SHARED * np.minimum(sizes[index], sizes[others])]:
            yield int(other), index


def _usable(score: Score, settings: Ingest) -> list[Melody] | Unreadable:
    if not score.pitched:
        return Unsuitable("it has only drums" if score.parts else "it has no notes")
    melodies = melodies_of(score, settings.max_steps)
    long = [melody for melody in melodies if melody.bar_count >= settings.min_bars]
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
        rng = np.random.default_rng(0)
        for number in range(1, _TUNES + 1):
            lengths: list[float] = []
            degrees: list[int] = []
            for _ in range(2):
                rhythm = [length for beat in rng.integers(0, 2, 8) for length in _BEATS[beat]]
                lengths += 2 * rhythm
                degrees += 2 * rng.integers(0, len(_SCALE), len(rhythm)).tolist()
            ends = np.cumsum(lengths)
            pitches = _SCALE[degrees] + rng.integers(-5, 6)
            notes = np.stack([ends - np.array(lengths), ends, pitches, np.full(len(ends), 90)], 1)
            score = Score([Part("Flute", 73, note_array(notes))], [(0, 110)], [(0, 4, 4)])
            write_midi(folder / f"tune_{number:02}.mid", score)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        # Groups are known only once every tune is read, so the tunes wait on disk.
        self.meta["groups_from"] = "the lines and variants of each tune"
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            records = self._melodies(source, skips)
            with TableWriter(Path(folder, "melodies.h5")) as writer:
                while block := list(islice(records, _BLOCK_MELODIES)):
                    writer.append(Table(dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))))
            if not writer.rows:
                return
            melodies = read_table(writer.path)
            groups = _with_variants(list(melodies["group"]), melodies["events"])
            for rows, stored in melodies.blocks(np.arange(len(melodies))):
                yield {**stored.columns, "group": groups[rows].tolist()}

    def _melodies(self, source: Source, skips: Skips) -> Iterator[tuple[Any, ...]]:
        files = score_files(source, skips)
        parse = partial(_parse, settings=self.settings.ingest)
        parsed = parse_all(parse, [file.path for file in files])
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
