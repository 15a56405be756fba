"""Read ABC with symusic's abc2midi. Repeats are played out, and ornaments are dropped."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from stagework.core.errors import Unreadable
from stagework.music.scores.midi import read_midi
from stagework.music.scores.score import START, VELOCITY, Score

_FIELD = re.compile(r"[A-Za-z+]:|%")
# A decoration's name, unlike the notes that may stand between two line breaks written as "!".
_NAME = r"(?:f{1,4}|\d|8v[ab][()]|D\.?[CS]\.?|[<>.+()^/]+|[\w()<>.:-]*[h-tw][\w()<>.:-]*)"
# Chord symbols, fingerings, grace notes, trills, fermatas and staccato dots; not inline fields.
_ORNAMENT = re.compile(
    rf'(\[[A-Za-z]:[^\]]*\])|"[^"]*"|\{{[^}}]*\}}|!{_NAME}!|\+{_NAME}\+|[!~THLMPRS]|\.(?!\|)'
)
_OLD_CHORD = re.compile(r"\+((?:[_^=]*[A-Ga-g][,']*[\d/]*){2,})\+")
_VOICE = re.compile(r"^V: *(\S+)(.*)|\[V: *([^\]\s]+)([^\]]*)\]")
_VOICE_NAME = re.compile(r'\b(?:name|nm) *= *(?:"([^"]*)"|(\S+))')
_START = "X:1\n%%MIDI chordattack 0\n"  # or abc2midi would spread a chord's notes
_DOWNBEAT_VELOCITY = 105  # how abc2midi marks the first note of a bar
_SECONDS_FOR_A_TUNE = 20


def read_abc(text: str) -> list[Score | Unreadable]:
    header, tunes = _tunes(text)
    defaults = "".join(f"{line}\n" for line in header if line.startswith(("L:", "M:")))
    scores: list[Score | Unreadable] = []
    for tune in tunes:
        try:
            scores.append(_read_tune(tune, defaults))
        except Unreadable as error:
            scores.append(error)
    return scores


def _tunes(text: str) -> tuple[list[str], list[list[str]]]:
    """The lines of the file's header, and those of each tune.

    A tune starts at its X: line. Without one, it starts with a paragraph that has a header.
    """
    header: list[str] = []
    tunes: list[list[str]] = []
    for paragraph in re.split(r"\n\s*\n|^(?=X *:)", text, flags=re.MULTILINE):
        lines = [line.strip() for line in paragraph.strip().splitlines()]
        music = [line for line in lines if not _FIELD.match(line)]
        has_key = any(line.startswith("K:") for line in lines)
        has_title = any(line.startswith(("T:", "M:", "L:")) for line in lines)
        if re.match(r"X *:", paragraph.lstrip()):
            tunes.append(lines[1:])
        elif has_key and (music if not tunes else has_title and _has_music(tunes[-1])):
            tunes.append(lines)
        elif not tunes:
            header += lines
        elif not music or any(map(_is_music, music)) or not _has_music(tunes[-1]):
            tunes[-1] += lines  # any other paragraph is a remark
    return (header, tunes) if tunes else ([], [header])


def _is_music(line: str) -> bool:
    return "|" in line and not re.search("[h-tw]", _ORNAMENT.sub("", line.partition("%")[0]))


def _has_music(lines: list[str]) -> bool:
    return not all(map(_FIELD.match, lines))


def _numbered_voices(lines: list[str]) -> tuple[list[str], list[str]]:
    """Number the voices in order. Return the new lines, and the names of voices with notes."""
    names: dict[str, str] = {}
    sounding, voice, numbered = set(), None, []
    for line in lines:
        pieces = re.split(r"(?=\[V:)", line if line.startswith("%") else line.partition("%")[0])
        for place, piece in enumerate(pieces):
            if match := _VOICE.match(piece):
                group = 1 if match[1] else 3
                voice, named = match[group], _VOICE_NAME.search(match[group + 1])
                names[voice] = (named[1] or named[2] or "") if named else names.get(voice, voice)
                number = list(names).index(voice) + 1
                pieces[place] = f"{piece[: match.start(group)]}{number}{piece[match.end(group) :]}"
            if not _FIELD.match(line) and re.search("[A-Ga-g]", re.sub(r"\[\w:.*?\]", "", piece)):
                sounding.add(voice or next(iter(names), None))
        numbered.append("".join(pieces))
    return numbered, [name for label, name in names.items() if label in sounding]


def _read_tune(lines: list[str], defaults: str) -> Score:
    if not any(line.startswith("K:") for line in lines):
        raise Unreadable("it is not an ABC tune: it has no K: line")
    # R: would make abc2midi swing a hornpipe.
    plain = [
        line if _FIELD.match(line) else _OLD_CHORD.sub(r"[\1]", _ORNAMENT.sub(r"\1", line))
        for line in lines
        if not line.startswith("R:")
    ]
    plain, voices = _numbered_voices(plain)
    score = read_midi(_abc2midi(_START + defaults + "\n".join(filter(None, plain)) + "\n"))
    parts, names = [], iter(voices)  # abc2midi names a track after the title
    for part in score.parts:
        notes = part.notes.copy()
        notes[:, :2] = np.round(notes[:, :2] * 96) / 96  # abc2midi starts notes a tick late
        parts.append(replace(part, name=next(names, ""), notes=notes))
    title = next((line[2:].strip() for line in lines if line.startswith("T:")), "")
    score = replace(score, parts=parts, title=title)
    return replace(score, pickup=_pickup(score))


def _abc2midi(tune: str) -> bytes:
    import symusic

    program = Path(symusic.__file__).parent / "bin" / "abc2midi"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tune.abc").write_text(tune, "utf-8")
        try:
            log = subprocess.run(
                [program, "tune.abc", "-o", "tune.mid"],
                cwd=folder,
                capture_output=True,
                timeout=_SECONDS_FOR_A_TUNE,
                check=False,
            ).stdout.decode("utf-8", "replace")
        except subprocess.TimeoutExpired:
            raise Unreadable("the ABC tune takes too long to play out") from None
        if not Path(folder, "tune.mid").exists():
            raise Unreadable(f"it is not valid ABC ({log.strip().splitlines()[-1:] or 'no notes'})")
        return Path(folder, "tune.mid").read_bytes()


def _pickup(score: Score) -> float:
    """Infer the pickup's length from the accented notes, since MIDI has no bar lines."""
    if not score.parts or not score.metres:
        return 0.0
    _, beats, unit = score.metres[0]
    notes = score.parts[0].notes
    before_change = notes[:, START] < next((time for time, *_ in score.metres if time > 0), np.inf)
    downbeats = notes[before_change & (notes[:, VELOCITY] == _DOWNBEAT_VELOCITY), START]
    places, counts = np.unique(np.round(downbeats % (4 * beats / unit), 4), return_counts=True)
    return float(places[counts.argmax()]) if len(places) else 0.0
