"""Read piano parts and their arrangements, from pairs of scores or from ensemble scores alone."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable, Unsuitable, listing
from stagework.core.files import write_csv
from stagework.core.hashing import file_digest, files_hash, stable_hash
from stagework.music.orchestration import pairing
from stagework.music.orchestration.data_settings import DataSections, Ingest
from stagework.music.orchestration.pairing import Piece, find_pieces, work_of
from stagework.music.scores.instruments import Instrument, instruments_of, place_in_score, read_map
from stagework.music.scores.read import ENDINGS, corpus_source, read_score, score_files
from stagework.music.scores.score import VELOCITY, Part, Score, frame_count, note_array, piano_roll
from stagework.music.scores.write_midi import write_midi
from stagework.sources.downloads import Download
from stagework.sources.files import Source, SourceFile, open_source
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.store.identity import DYNAMICS, SAVED_HASH, SPLIT_ANCHOR
from stagework.store.splits import linked_groups

_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_PIECES, _CHORDS = 12, 48
LOP = Download(
    "https://raw.githubusercontent.com/qsdfo/LOP_database/97f15c4be78aa27761237d5ff676a5597aa3213e/aligned.zip",
    "sha256:7ceb6560578a489bda7b14752793b24c3d13fec0257fd35ca79474126e316c2b",
)
_GOOD_AS_GIVEN = 0.8
_WORTH_ALIGNING = 0.1  # the least gain in match score


def _quartets() -> Source:
    source = corpus_source("haydn/**/*.mxl", "mozart/**/*.mxl", "beethoven/**/*.mxl")
    voices = [("Violin", 40), ("Violin 2", 40), ("Viola", 41), ("Cello", 42)]
    files = [file for file in source.files if "k545" not in file.name]  # a piano sonata
    return Source(files, {"voices": voices})


def _chorales() -> Source:
    voices = [(name, 52) for name in ("Soprano", "Alto", "Tenor", "Bass")]
    return replace(corpus_source("bach/bwv*.mxl", "bach/bwv*.xml"), hints={"voices": voices})


def is_score(file: SourceFile) -> bool:
    return file.ending in ENDINGS


def has_ensembles(files: list[SourceFile]) -> bool:
    """Whether one of the first scores has more parts than a tune and its accompaniment."""
    for file in list(filter(is_score, files))[:10]:
        with suppress(Unreadable):
            if len(read_score(file.path).pitched) > 2:
                return True
    return False


class Reader(task.Reader[DataSections]):
    named_sets = {
        "quartets": _quartets,
        "chorales": _chorales,
        "lop": lambda: open_source(LOP.fetch()),
    }

    def write_toy(self, folder: Path) -> None:
        rng = np.random.default_rng(0)
        for number in range(1, _PIECES + 1):
            ends = np.cumsum(rng.choice([0.5, 1.0, 2.0], _CHORDS))
            starts = np.concatenate([[0], ends[:-1]])
            roots = rng.integers(0, 7, _CHORDS)
            lines = (48 + 12 * voice + _SCALE[(roots + 2 * voice) % 7] for voice in range(3))
            low, middle, high = (
                note_array(np.stack([starts, ends, pitches, np.full(_CHORDS, 80)], 1))
                for pitches in lines
            )
            piano = [Part("Piano", 0, note_array(np.concatenate([low, middle, high])))]
            ensemble = [Part("Flute", 73, high), Part("Violin", 40, middle), Part("Cello", 42, low)]
            for name, parts in (("piano", piano), ("orchestra", ensemble)):
                score = Score(parts, [(0, 100)], [(0, 4, 4)])
                write_midi(folder / f"piece_{number:02}" / f"{name}.mid", score)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        settings = self.settings.ingest
        pieces = find_pieces(score_files(source, skips, silently=(".csv",)), skips)
        parse = partial(parse_piece, settings=settings, voices=source.hints.get("voices"))
        programs: dict[str, int] = {}
        matches = []
        works = _works(pieces, settings.works)
        for piece, work, parsed in zip(pieces, works, parse_all(parse, pieces), strict=True):
            if isinstance(parsed, Unreadable):
                skips.failed(piece.ensemble.name, parsed)
                if piece.piano:
                    skips.left_out(piece.piano.name, "its arrangement is not used")
                continue
            skips.used(*parsed.used)
            for file, reason in parsed.ignored:
                skips.left_out(file, reason)
            parts = []
            for (name, program), notes in parsed.parts:
                programs.setdefault(name, program)
                parts.append(notes.copy())
                parts[-1][:, VELOCITY] = list(programs).index(name)
            ensemble = np.concatenate(parts)
            matches.append((piece.name, round(parsed.match, 3), len(parsed.frames)))
            yield {
                "file": [piece.ensemble.name],
                "id": [piece.name],
                "group": [work],
                "fingerprint": [stable_hash(ensemble.tobytes())],
                SAVED_HASH: [files_hash(*(file.path for file in piece.files))],
                SPLIT_ANCHOR: [stable_hash(work_of(piece, settings.works))],
                "piano": [parsed.piano],
                "ensemble": [ensemble],  # notes with the instrument in place of the velocity
                "frames": [parsed.frames.astype(np.int32)],
                "tempos": [np.array(parsed.timing.tempos, np.float64).reshape(-1, 2)],
                "metres": [np.array(parsed.timing.metres, np.float64).reshape(-1, 3)],
                DYNAMICS: [np.array(parsed.timing.dynamics, np.float64).reshape(-1, 2)],
            }
        write_csv(self.output_folder / "matches.csv", ["piece", "match", "frames"], matches)
        paired = any(piece.piano for piece in pieces)
        skips.notes.inferred(
            "The scores come in pairs, and the one named piano or solo is the piano part."
            if paired
            else "No score has a partner named piano or solo, so each piano part is a reduction."
        )
        skips.notes.inferred(
            f"The instruments are {listing(programs)} (tasks.orchestration.ingest.instruments)."
        )
        self.meta["groups_from"] = "each work (ingest.works)"
        self.meta["instruments"] = [
            {"name": name, "program": program, "place": place_in_score(name)}
            for name, program in programs.items()
        ]


def _works(pieces: list[Piece], rule: str) -> list[str]:
    """Each piece's group: its work, joined with every work that has an identical file."""
    uses = [
        (index, work_of(piece, rule), file_digest(file.path) if file.path.is_file() else file.name)
        for index, piece in enumerate(pieces)
        for file in piece.files
    ]
    if not uses:
        return []
    indices, works, digests = map(np.array, zip(*uses, strict=True))
    return list(dict(zip(indices, linked_groups(works, digests).tolist(), strict=True)).values())


@dataclass(frozen=True)
class Parsed:
    piano: np.ndarray
    timing: Score  # the piano's tempos, metres and dynamics
    parts: list[tuple[Instrument, np.ndarray]]
    frames: np.ndarray  # matched: the piano's frame and the ensemble's
    match: float
    ignored: list[tuple[str, str]]  # file and reason
    used: list[str]  # the files that were read besides the ensemble's


def parse_piece(piece: Piece, settings: Ingest, voices: list[Instrument] | None) -> Parsed:
    """Read and align a piece. For a named data set, `voices` names the parts in order."""
    ensemble = _read(piece.ensemble, piece, settings)
    given, ignored = dict(settings.instruments), []
    used = [piece.piano.name] if piece.piano else []
    if beside := _map_beside(piece.ensemble.path):
        name = str(Path(piece.ensemble.name).with_name(beside.name))
        try:
            given = read_map(beside, settings.encoding) | given
            used.append(name)
        except Unreadable as error:
            ignored.append((name, f"{error}; track names are used"))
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
        timing = replace(ensemble, parts=[])
        return Parsed(played, timing, _numbered(parts), frames, 1.0, ignored, used)

    solo = _read(piece.piano, piece, settings)
    if not solo.pitched:
        raise Unsuitable("its piano part has no notes")
    piano = note_array(np.concatenate([part.notes for part in solo.pitched]))
    frames, match = _matched_frames(piano, played, settings.align)
    if match < settings.min_match or not len(frames):
        raise Unsuitable(
            f"its match score {match:.2f} is below tasks.orchestration.ingest.min_match"
        )
    return Parsed(piano, replace(solo, parts=[]), parts, frames, match, ignored, used)


def _read(file: SourceFile, piece: Piece, settings: Ingest) -> Score:
    try:
        return read_score(file.path, settings.encoding)
    except Unreadable as error:
        raise Unreadable(f"{file.path.name}: {error}" if piece.piano else str(error)) from None


def _map_beside(score: Path) -> Path | None:
    return next(filter(Path.exists, map(score.with_suffix, (".csv", ".CSV"))), None)


def _numbered(parts: list[tuple[Instrument, np.ndarray]]) -> list[tuple[Instrument, np.ndarray]]:
    """Number repeated instruments, so that a second violin is a separate part."""
    seen: Counter[str] = Counter()
    numbered = []
    for (name, program), notes in parts:
        seen[name] += 1
        numbered.append(((name if seen[name] == 1 else f"{name} {seen[name]}", program), notes))
    return numbered


def _matched_frames(piano: np.ndarray, ensemble: np.ndarray, rule: str) -> tuple[np.ndarray, float]:
    count = frame_count(piano, ensemble)
    rolls = [pairing.pitch_classes(piano_roll(notes, count)) for notes in (piano, ensemble)]
    given = np.arange(count).repeat(2).reshape(-1, 2)
    given_match = pairing.match_score(rolls[0], rolls[1], given)
    if rule == "never" or (rule == "auto" and given_match >= _GOOD_AS_GIVEN):
        return given, given_match
    aligned = pairing.align_frames(*(np.trim_zeros(roll, "b") for roll in rolls))
    match = pairing.match_score(rolls[0], rolls[1], aligned)
    if rule == "always" or match > given_match + _WORTH_ALIGNING:
        return aligned, match
    return given, given_match
