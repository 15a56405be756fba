"""ABC through the abc2midi that symusic ships. Repeats are played out, and ornaments are not."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from stagework.core.errors import Unreadable
from stagework.io.scores.midi import read_midi
from stagework.io.scores.score import END, START, VELOCITY, Score

_FIELD = re.compile(r"[A-Za-z]:|%")
# Chord symbols, fingerings, grace notes, trills, fermatas and staccato dots; not inline fields.
_ORNAMENT = re.compile(r'(\[[A-Za-z]:[^\]]*\])|"[^"]*"|\{[^}]*\}|![\w()<>.+]*!|[~THLMPRS]|\.(?!\|)')
_DOWNBEAT_VELOCITY = 105  # how abc2midi marks the first note of a bar
_SECONDS_FOR_A_TUNE = 20


def read_abc(text: str) -> list[Score | Unreadable]:
    header, *tunes = re.split(r"^(?=X *:)", text, flags=re.MULTILINE)
    if not tunes:
        header, tunes = "", [f"X:1\n{text.strip()}"]
    defaults = "".join(re.findall(r"^[LM]:.*\n", header, flags=re.MULTILINE))
    scores: list[Score | Unreadable] = []
    for tune in tunes:
        try:
            scores.append(_read_tune(tune, defaults))
        except Unreadable as error:
            scores.append(error)
    return scores


def _read_tune(tune: str, defaults: str) -> Score:
    lines = [line.strip() for line in tune.splitlines()[1:]]
    if not any(line.startswith("K:") for line in lines):
        raise Unreadable("it is not an ABC tune: it has no K: line")
    # R: would make abc2midi swing a hornpipe.
    plain = [
        line if _FIELD.match(line) else _ORNAMENT.sub(r"\1", line)
        for line in lines
        if not line.startswith("R:")
    ]
    score = read_midi(_abc2midi("X:1\n" + defaults + "\n".join(plain).strip() + "\n"))
    parts = []
    for part in score.parts:
        notes = part.notes.copy()
        notes[:, START : END + 1] = (
            np.round(notes[:, START : END + 1] * 96) / 96
        )  # it starts notes a tick late
        parts.append(replace(part, notes=notes))
    title = next((line[2:].strip() for line in lines if line.startswith("T:")), "")
    score = replace(score, parts=parts, title=title)
    return replace(score, pickup=_pickup(score))


def _abc2midi(tune: str) -> bytes:
    import symusic

    program = Path(symusic.__file__).parent / "bin" / "abc2midi"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tune.abc").write_text(tune, "utf-8")
        try:
            said = subprocess.run(
                [program, "tune.abc", "-o", "tune.mid"],
                cwd=folder,
                capture_output=True,
                timeout=_SECONDS_FOR_A_TUNE,
                check=False,
            ).stdout.decode("utf-8", "replace")
        except subprocess.TimeoutExpired:
            raise Unreadable("the ABC tune takes too long to play out") from None
        if not Path(folder, "tune.mid").exists():
            raise Unreadable(
                f"it is not valid ABC ({said.strip().splitlines()[-1:] or 'no notes'})"
            )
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
