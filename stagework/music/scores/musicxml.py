"""Read MusicXML with music21, at sounding pitch. Repeats are not played out."""

import gc
import io
import warnings
import zipfile
from itertools import accumulate
from typing import Any
from xml.etree import ElementTree

from stagework.core.errors import Unreadable
from stagework.music.scores.score import DYNAMICS, Part, Score, note_array
from stagework.sources.archives import UnpackLimit
from stagework.sources.files import is_clutter

_VELOCITY = 80
_CONTAINER = "META-INF/container.xml"
_STEPS = "CcDdEFfGgAaB"  # a small letter is a sharp
# music21 spends most of its time on the page's layout.
_LAYOUT_TAGS = {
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
        content = _unzipped(content)
    root = ElementTree.fromstring(content.lstrip())
    if root.tag != "score-partwise":
        raise Unreadable(f"it is XML with the root <{root.tag}>, not a <score-partwise>")
    for tag, ignored in _LAYOUT_TAGS.items():
        for element in root.iter(tag):
            element[:] = [
                child
                for child in element
                if child.tag not in ignored and not _is_unused_direction(child)
            ]
    for part in root.iterfind("part"):
        _as_it_sounds(part)
    importer = MusicXMLImporter()
    importer.xmlRootToScore(root, importer.stream)
    return importer.stream


def _unzipped(content: bytes) -> bytes:
    """Extract the score that a `.mxl` file's container names, ignoring any separate parts."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        UnpackLimit(len(content)).take_zip(archive)
        names = [name for name in archive.namelist() if not is_clutter(name)]
        roots = []
        if _CONTAINER in names:
            container = ElementTree.fromstring(archive.read(_CONTAINER).lstrip())
            roots = [root.get("full-path") for root in container.iterfind(".//{*}rootfile")]
        scores = [name for name in names if name.lower().endswith("xml") and name != _CONTAINER]
        if not (candidates := [name for name in roots[:1] if name in names] or scores):
            raise Unreadable("it is a zip file that holds no score")
        return archive.read(candidates[0])


def _as_it_sounds(part: ElementTree.Element) -> None:
    """Fix what music21 misreads: cue notes, notes without a staff, and transpositions."""
    shifts: dict[str | None, int] = {}  # by staff, and under None for all of them
    has_staves = part.find(".//staves") is not None
    for measure in part:
        for element in list(measure):
            for change in element.findall("transpose"):
                octaves = float(change.findtext("octave-change") or 0)
                shift = round(float(change.findtext("chromatic") or 0) + 12 * octaves)
                shifts = {**(shifts if change.get("number") else {}), change.get("number"): shift}
                element.remove(change)
            if element.tag != "note":
                continue
            if has_staves and element.find("staff") is None:
                ElementTree.SubElement(element, "staff").text = "1"
            if (pitch := element.find("pitch")) is None:
                continue
            if element.find("cue") is None:
                _transpose(pitch, shifts.get(element.findtext("staff", "1"), shifts.get(None, 0)))
            elif element.find("chord") is None:
                pitch.clear()
                pitch.tag = "rest"
            else:
                measure.remove(element)


def _transpose(pitch: ElementTree.Element, shift: int) -> None:
    if not shift:
        return
    step, octave = str(pitch.findtext("step")).strip(), int(str(pitch.findtext("octave")))
    written = 12 * octave + _STEPS.index(step) + float(pitch.findtext("alter") or 0)
    octave, semitone = divmod(round(written) + shift, 12)
    pitch.clear()
    spelt = {"step": _STEPS[semitone].upper(), "alter": int(_STEPS[semitone].islower())}
    for tag, value in {**spelt, "octave": octave}.items():
        ElementTree.SubElement(pitch, tag).text = str(value)


def _is_unused_direction(element: ElementTree.Element) -> bool:
    is_tempo = element.find(".//metronome") is not None or element.find("sound[@tempo]") is not None
    return element.tag == "direction" and not is_tempo and element.find(".//dynamics") is None


def _convert(stream: Any) -> Score:
    staves = list(stream.parts)
    bars = [list(staff.getElementsByClass("Measure")) for staff in staves]
    # Bars start together in all parts, even where one part's bar is too short or too long.
    count = max(map(len, bars), default=0)
    lengths = [max(float(row[n].highestTime) for row in bars if n < len(row)) for n in range(count)]
    starts = [0.0, *accumulate(lengths)]

    parts, tempos, metres, keys, dynamics = [], {}, {}, dict[float, int](), {}
    for staff, measures in zip(staves, bars, strict=True):
        instrument = staff.getInstrument()
        notes: list[list[float]] = []
        tied: dict[int, list[float]] = {}
        for start, bar in zip(starts, measures, strict=False):
            flat = bar.flatten()
            for element in flat:
                time = start + float(flat.elementOffset(element))
                is_note = element.classSet & {"Note", "Chord"}
                if is_note and (length := float(element.quarterLength)):
                    for note in getattr(element, "notes", [element]):
                        _add(notes, tied, note, time, length)
                elif "TimeSignature" in element.classSet:
                    metres[time] = (time, element.numerator, element.denominator)
                elif "MetronomeMark" in element.classSet and (tempo := element.getQuarterBPM()):
                    tempos[time] = (time, float(tempo))
                elif "KeySignature" in element.classSet and element.sharps is not None:
                    keys.setdefault(time, max(-7, min(element.sharps, 7)))
                elif "Dynamic" in element.classSet and element.value in DYNAMICS:
                    dynamics[time] = DYNAMICS[element.value]
        if notes:
            name, is_drum = staff.partName or "", instrument.midiChannel == 9
            parts.append(Part(name, instrument.midiProgram, note_array(notes), is_drum))

    _, beats, unit = metres.get(0.0, (0, 4, 4))
    pickup = lengths[0] if len(lengths) > 1 and lengths[0] < 4 * beats / unit else 0.0
    timing = sorted(tempos.values()), sorted(metres.values()), pickup
    return Score(parts, *timing, "", sorted(keys.items()), sorted(dynamics.items()), starts)


def _add(
    notes: list[list[float]], tied: dict[int, list[float]], note: Any, time: float, length: float
) -> None:
    pitch = round(note.pitch.ps)
    row = tied.pop(pitch, None)
    if row is not None and abs(row[1] - time) < 1e-3:
        row[1] = time + length
    elif 0 <= pitch < 128:
        notes.append(row := [time, time + length, pitch, _VELOCITY])
    if row is not None and note.tie is not None and note.tie.type in ("start", "continue"):
        tied[pitch] = row
