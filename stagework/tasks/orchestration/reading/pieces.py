"""Parsing one piece: its notes, its instruments, and which frames of its two scores match."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stagework.core.errors import Unreadable, Unsuitable
from stagework.formats.scores import read_score
from stagework.formats.scores.rolls import frame_count, piano_roll
from stagework.formats.scores.score import Score, note_array
from stagework.sources.files import SourceFile
from stagework.tasks.orchestration.reading import alignment
from stagework.tasks.orchestration.reading.instruments import Instrument, instruments_of, read_map
from stagework.tasks.orchestration.reading.pairing import Piece
from stagework.tasks.orchestration.settings import Ingest

_GOOD_AS_GIVEN = 0.8
_WORTH_ALIGNING = 0.1  # the least gain in match score


@dataclass(frozen=True)
class Parsed:
    piano: np.ndarray
    timing: Score  # the piano's tempos and metres
    parts: list[tuple[Instrument, np.ndarray]]
    frames: np.ndarray  # matched: the piano's frame and the ensemble's
    match: float
    ignored: list[tuple[str, str]] = field(default_factory=list)  # file and reason


def parse_piece(piece: Piece, settings: Ingest, voices: list[Instrument] | None) -> Parsed:
    """`voices` names the parts of a named set by their order."""
    ensemble = _read(piece.ensemble, piece)
    given, ignored = dict(settings.instruments), []
    if beside := _map_beside(piece.ensemble.path):
        try:
            given = read_map(beside) | given
        except Unreadable as error:
            ignored.append(
                (
                    str(Path(piece.ensemble.name).with_name(beside.name)),
                    f"{error}; track names are used",
                )
            )
    parts = [
        (instrument, part.notes)
        for part in ensemble.pitched
        for instrument in instruments_of(part, given)
    ]
    if voices:
        if len(ensemble.parts) != len(voices):
            raise Unsuitable(f"it has {len(ensemble.parts)} parts, not {len(voices)}")
        parts = [(voice, part.notes) for voice, part in zip(voices, ensemble.parts, strict=True)]
    if not parts:
        raise Unsuitable("it has no pitched notes")
    played = note_array(np.concatenate([notes for _, notes in parts]))

    if piece.piano is None:
        if len(parts) < 2:
            raise Unsuitable("it has one part only, so there is nothing to arrange")
        frames = np.arange(frame_count(played)).repeat(2).reshape(-1, 2)
        return Parsed(
            played,
            Score([], ensemble.tempos, ensemble.metres),
            _numbered(parts),
            frames,
            1.0,
            ignored,
        )

    solo = _read(piece.piano, piece)
    if not solo.pitched:
        raise Unsuitable("its piano part has no notes")
    piano = note_array(np.concatenate([part.notes for part in solo.pitched]))
    frames, match = _matched_frames(piano, played, settings.align)
    if match < settings.min_match or not len(frames):
        raise Unsuitable(
            f"its match score {match:.2f} is below tasks.orchestration.ingest.min_match"
        )
    return Parsed(piano, Score([], solo.tempos, solo.metres), parts, frames, match, ignored)


def _read(file: SourceFile, piece: Piece) -> Score:
    try:
        return read_score(file.path)
    except Unreadable as error:
        raise Unreadable(f"{file.path.name}: {error}" if piece.piano else str(error)) from None


def _map_beside(score: Path) -> Path | None:
    return next(
        (path for ending in (".csv", ".CSV") if (path := score.with_suffix(ending)).exists()), None
    )


def _numbered(parts: list[tuple[Instrument, np.ndarray]]) -> list[tuple[Instrument, np.ndarray]]:
    """In a score that is reduced, a second violin is a part of its own."""
    seen: Counter[str] = Counter()
    numbered = []
    for (name, program), notes in parts:
        seen[name] += 1
        numbered.append(((name if seen[name] == 1 else f"{name} {seen[name]}", program), notes))
    return numbered


def _matched_frames(piano: np.ndarray, ensemble: np.ndarray, rule: str) -> tuple[np.ndarray, float]:
    count = frame_count(piano, ensemble)
    rolls = [alignment.pitch_classes(piano_roll(notes, count)) for notes in (piano, ensemble)]
    given = np.arange(count).repeat(2).reshape(-1, 2)
    given_match = alignment.match_score(rolls[0], rolls[1], given)
    if rule == "never" or (rule == "auto" and given_match >= _GOOD_AS_GIVEN):
        return given, given_match
    aligned = alignment.align_frames(*(np.trim_zeros(roll, "b") for roll in rolls))
    match = alignment.match_score(rolls[0], rolls[1], aligned)
    return (
        (aligned, match)
        if rule == "always" or match > given_match + _WORTH_ALIGNING
        else (given, given_match)
    )
