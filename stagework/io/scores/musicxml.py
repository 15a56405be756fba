"""MusicXML through music21, at sounding pitch. Repeats are not played out."""

import gc
import io
import warnings
import zipfile
from itertools import accumulate
from typing import Any
from xml.etree import ElementTree

from stagework.core.errors import Unreadable
from stagework.io.scores.score import Part, Score, note_array

_VELOCITY = 80
# music21 spends most of its time on how the page looks.
_LOOKS = {
    "measure": {"print", "barline", "harmony", "figured-bass"},
    "note": {"beam", "stem", "notations", "lyric", "accidental", "notehead"},
}


def read_musicxml(content: bytes) -> Score:
    gc.disable()  # collecting while music21 builds its objects takes a third of the time
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _convert(_parse(content))
    except Unreadable:
        raise
    except Exception as error:  # music21 raises all kinds on a malformed score
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise Unreadable(f"it is not valid MusicXML ({cause})") from None
    finally:
        gc.enable()


def _parse(content: bytes) -> Any:
    from music21.musicxml.xmlToM21 import MusicXMLImporter

    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [
                name for name in archive.namelist() if not name.startswith(("META-INF", "__MACOSX"))
            ]
            content = archive.read(next(name for name in names if name.lower().endswith("xml")))
    root = ElementTree.fromstring(content.lstrip())
    if root.tag != "score-partwise":
        raise Unreadable(f"it is XML with the root <{root.tag}>, not a <score-partwise>")
    for tag, looks in _LOOKS.items():
        for element in root.iter(tag):
            element[:] = [
                child for child in element if child.tag not in looks and not _is_mere_sign(child)
            ]
    importer = MusicXMLImporter()
    importer.xmlRootToScore(root, importer.stream)
    return importer.stream


def _is_mere_sign(element: ElementTree.Element) -> bool:
    is_tempo = element.find(".//metronome") is not None or element.find("sound[@tempo]") is not None
    return element.tag == "direction" and not is_tempo


def _convert(stream: Any) -> Score:
    staves = list(stream.parts)
    bars = [list(staff.getElementsByClass("Measure")) for staff in staves]
    # Bars start together in all parts, even where one part's bar is too short or too long.
    count = max(map(len, bars), default=0)
    lengths = [max(float(own[n].highestTime) for own in bars if n < len(own)) for n in range(count)]
    starts = [0.0, *accumulate(lengths)]

    parts, tempos, metres = [], {}, {}
    for staff, own in zip(staves, bars, strict=True):
        instrument = staff.getInstrument()
        shift = 0
        if staff.atSoundingPitch is False and instrument.transposition is not None:
            shift = instrument.transposition.semitones
        notes: list[list[float]] = []
        tied: dict[int, list[float]] = {}
        for start, bar in zip(starts, own, strict=False):
            flat = bar.flatten()
            for element in flat:
                time = start + float(flat.elementOffset(element))
                if element.classSet & {"Note", "Chord"} and (
                    length := float(element.quarterLength)
                ):
                    for note in getattr(element, "notes", [element]):
                        _add(notes, tied, note, time, length, shift)
                elif "TimeSignature" in element.classSet:
                    metres[time] = (time, element.numerator, element.denominator)
                elif "MetronomeMark" in element.classSet and (tempo := element.getQuarterBPM()):
                    tempos[time] = (time, float(tempo))
        if notes:
            parts.append(
                Part(
                    staff.partName or "",
                    instrument.midiProgram,
                    note_array(notes),
                    instrument.midiChannel == 9,
                )
            )

    _, beats, unit = metres.get(0.0, (0, 4, 4))
    pickup = lengths[0] if len(lengths) > 1 and lengths[0] < 4 * beats / unit else 0.0
    return Score(parts, sorted(tempos.values()), sorted(metres.values()), pickup)


def _add(
    notes: list[list[float]],
    tied: dict[int, list[float]],
    note: Any,
    time: float,
    length: float,
    shift: int,
) -> None:
    pitch = round(note.pitch.ps) + shift
    row = tied.pop(pitch, None)
    if row is not None and abs(row[1] - time) < 1e-3:
        row[1] = time + length
    elif 0 <= pitch < 128:
        notes.append(row := [time, time + length, pitch, _VELOCITY])
    if row is not None and note.tie is not None and note.tie.type in ("start", "continue"):
        tied[pitch] = row
