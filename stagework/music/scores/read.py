"""Read MIDI, MusicXML and ABC files, and the scores that come with music21."""

import importlib.util
from pathlib import Path

from stagework.core.errors import StageworkError, Unreadable
from stagework.music.scores.abc import read_abc
from stagework.music.scores.midi import read_midi
from stagework.music.scores.musicxml import read_musicxml
from stagework.music.scores.score import Score
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import Source, SourceFile
from stagework.sources.skips import Skips
from stagework.sources.streams import open_bytes, read_lines

MIDI_ENDINGS = (".mid", ".midi", ".kar", ".rmi", ".smf")
MUSICXML_ENDINGS = (".mxl", ".musicxml", ".xml")
ENDINGS = (*MIDI_ENDINGS, *MUSICXML_ENDINGS, ".abc")
_UNSUPPORTED = (".mscz", ".mscx", ".sib", ".mus", ".musx", ".ly", ".krn", ".mei", ".gp", ".gp5")


def score_files(source: Source, skips: Skips, silently: tuple[str, ...] = ()) -> list[SourceFile]:
    for file in source.files:
        if file.ending in _UNSUPPORTED:
            skips.left_out(file.name, "its format is not supported; export it as MusicXML")
        elif file.ending not in (*ENDINGS, *silently):
            skips.left_out(file.name, "not a score (MIDI, MusicXML or ABC)")
    return [file for file in source.files if file.ending in ENDINGS]


def read_scores(path: Path, encoding: str | None = None) -> list[Score | Unreadable]:
    """Read every tune in the file. In an ABC file, a bad tune becomes an error in the list."""
    ending = SourceFile(path.name, path).ending
    try:
        if ending == ".abc":
            return read_abc("\n".join(read_lines(path, encoding)))
        with open_bytes(path) as file:
            content = file.read()
    except (OSError, *DAMAGED_ARCHIVE) as error:
        raise Unreadable(f"it cannot be opened ({getattr(error, 'strerror', error)})") from None
    return [read_musicxml(content) if ending in MUSICXML_ENDINGS else read_midi(content)]


def read_score(path: Path, encoding: str | None = None) -> Score:
    first, *more = read_scores(path, encoding)
    if more:
        raise Unreadable(f"it holds {len(more) + 1} tunes, where one score is needed")
    if isinstance(first, Unreadable):
        raise first
    return first


def corpus_source(*patterns: str) -> Source:
    package = importlib.util.find_spec("music21")
    root = Path(str(package and package.origin)).parent / "corpus"
    files = sorted(path for pattern in patterns for path in root.glob(pattern))
    if not files:
        raise StageworkError(
            "this set comes with music21, whose corpus is missing. Run 'make setup'."
        )
    return Source([SourceFile(path.relative_to(root).as_posix(), path) for path in files])
