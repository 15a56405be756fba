"""Read Standard MIDI Files.

symusic drops notes that are never released, loses those after a system exclusive message under
running status, and plays a type 2 file's tracks at once. mido refuses files that players accept.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from stagework.core.errors import Unreadable
from stagework.music.scores.score import Part, Score, note_array
from stagework.sources.streams import detect_encoding

# A track's name is too short to tell rarer ones from these.
_NAME_ENCODINGS = ("utf-8", "cp1252", "cp932", "cp1251", "gb18030")

_NOTE_OFF, _NOTE_ON, _CONTROL, _PROGRAM, _PRESSURE = 0x80, 0x90, 0xB0, 0xC0, 0xD0
_SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}
_SILENCING_CONTROLS = (120, 123)
_DRUM_BANK, _MELODIC_BANK = 120, 121  # of General MIDI 2
_XG_DRUM_BANKS = (126, 127)  # elsewhere they hold melodic sounds
_LONGEST_HANGING_NOTE = 16  # quarters past the track's last note event
_SMPTE_RATES = (24, 25, 29, 30)
_XG_ON = re.compile(rb"\x43[\x10-\x1f]\x4c\x00\x00\x7e")


@dataclass
class _Track:
    drum_banks: tuple[int, ...]
    name: str = ""
    end: int = 0
    strokes: dict[tuple[int, int], list[tuple[int, int]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # (tick, kind, *values) for tempo, metre, key, program and drums
    changes: list[tuple[int, str, int, int]] = field(default_factory=list)


def read_midi(content: bytes) -> Score:
    start = content.find(b"MThd", 0, 256)  # RIFF and MacBinary put a header of their own first
    if start < 0 or len(content) < start + 14:
        raise Unreadable("it is not a MIDI file" if content else "it is empty")
    kind, count, division = (
        int.from_bytes(content[at : at + 2]) for at in range(start + 8, start + 14, 2)
    )
    # SMPTE time is read as 120 quarters a minute. Some programs use the top bit for more ticks.
    in_seconds = 256 - (division >> 8) in _SMPTE_RATES
    quarter = (256 - (division >> 8)) * (division & 0xFF) / 2 if in_seconds else division
    if not quarter:
        raise Unreadable("its header gives 0 ticks to a quarter note")

    tracks: list[_Track] = []
    drum_banks = (_DRUM_BANK, *(_XG_DRUM_BANKS if _XG_ON.search(content) else ()))
    try:
        for data in _track_chunks(content, start):
            first_tick = tracks[-1].end if kind == 2 and tracks else 0
            tracks.append(_read_track(data, first_tick, drum_banks))
    except IndexError:
        raise Unreadable(f"track {len(tracks) + 1} is cut off inside a message") from None
    if len(tracks) < count:
        raise Unreadable(f"it is cut off: it has {len(tracks)} of its {count} tracks")

    changes = sorted((change for track in tracks for change in track.changes), key=itemgetter(0))
    parts = [part for track in tracks for part in _parts(track, changes, quarter)]
    timed = [(tick / quarter, what, a, b) for tick, what, a, b in changes]
    tempos = [(time, 6e7 / a) for time, what, a, _ in timed if what == "tempo" and not in_seconds]
    metres = [(time, beats, unit) for time, what, beats, unit in timed if what == "metre"]
    keys = {time: sharps for time, what, sharps, _ in timed if what == "key"}
    return Score(parts, tempos, metres, keys=list(keys.items()))


def _track_chunks(content: bytes, at: int) -> Iterator[bytes]:
    while at + 8 <= len(content):
        end = at + 8 + int.from_bytes(content[at + 4 : at + 8])
        if content[at : at + 4] == b"MTrk":
            if end > len(content):
                raise Unreadable("it is cut off inside a track")
            yield content[at + 8 : end]
        at = end


def _quantity(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 4):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise Unreadable("a time or length has more than the four bytes that MIDI allows")


def _read_track(data: bytes, tick: int, drum_banks: tuple[int, ...]) -> _Track:
    track = _Track(drum_banks)
    at = running = 0
    while at < len(data):
        delta, at = _quantity(data, at)
        tick += delta
        status = data[at]
        if status >= 0x80:
            at += 1
        elif not (status := running):
            raise Unreadable("a message has no status byte")
        if status < 0xF0:
            running, size = status, 1 if _PROGRAM <= status < _PRESSURE + 16 else 2
            _channel_message(track, tick, status, data[at], min(data[at + size - 1], 127))
        elif status in (0xF0, 0xF7, 0xFF):
            kind = data[at] if status == 0xFF else None
            size, at = _quantity(data, at + (status == 0xFF))
            if kind == 0x2F:
                break
            _long_message(track, tick, kind, data[at : at + size])
        else:
            size = _SYSTEM_DATA_BYTES.get(status, 0)
        at += size
    track.end = tick
    return track


def _channel_message(track: _Track, tick: int, status: int, first: int, second: int) -> None:
    kind, channel = status & 0xF0, status & 0x0F
    if kind in (_NOTE_ON, _NOTE_OFF):
        if first > 127:
            raise Unreadable(f"a note has the pitch {first}, and MIDI's highest is 127")
        track.strokes[channel, first].append((tick, second if kind == _NOTE_ON else 0))
    elif kind == _PROGRAM and first <= 127:
        track.changes.append((tick, "program", channel, first))
    elif kind == _CONTROL and first == 0 and second in (*track.drum_banks, _MELODIC_BANK):
        track.changes.append((tick, "drums", channel, second in track.drum_banks))
    elif kind == _CONTROL and first in _SILENCING_CONTROLS:
        for (struck_on, _), strokes in track.strokes.items():
            if struck_on == channel and strokes[-1][1]:
                strokes.append((tick, 0))


def _long_message(track: _Track, tick: int, meta: int | None, data: bytes) -> None:
    if meta in (0x03, 0x04):
        name = data.decode(detect_encoding(data, _NAME_ENCODINGS), "replace")
        track.name = track.name or " ".join(name.replace("\0", "").split())
    elif meta == 0x51 and len(data) == 3 and any(data):
        track.changes.append((tick, "tempo", int.from_bytes(data), 0))
    elif meta == 0x58 and len(data) >= 2 and data[0] and data[1] <= 6:
        track.changes.append((tick, "metre", data[0], 2 ** data[1]))
    elif meta == 0x59 and data and abs(sharps := int.from_bytes(data[:1], signed=True)) <= 7:
        track.changes.append((tick, "key", sharps, 0))
    elif meta is None and len(data) > 7 and data[2:5] == b"\x42\x12\x40" and data[6] == 0x15:
        block = data[5] & 0x0F  # Roland GS makes a part drums; its block 0 is channel 10
        channel = 9 if block == 0 else block - (block < 10)
        track.changes.append((tick, "drums", channel, data[7] > 0))


def _paired(strokes: list[tuple[int, int]], end: float) -> Iterator[tuple[int, float, int]]:
    """Pair one key's presses and releases (velocity 0) as (start, end, velocity)."""
    all_released = 2 * sum(velocity > 0 for _, velocity in strokes) <= len(strokes)
    held: list[tuple[int, int]] = []
    for tick, velocity in strokes:
        # Where releases are missing, striking the key again ends its note.
        if held and (not velocity or not all_released):
            start, struck = held.pop(0)
            yield start, tick, struck
        if velocity:
            held.append((tick, velocity))
    yield from ((start, end, struck) for start, struck in held)


def _parts(
    track: _Track, changes: list[tuple[int, str, int, int]], quarter: float
) -> Iterator[Part]:
    """A part for each of the track's channels."""
    last = max((strokes[-1][0] for strokes in track.strokes.values()), default=0)
    end = min(track.end, last + _LONGEST_HANGING_NOTE * quarter)
    drums = [change for change in changes if change[1] == "drums"]
    notes = defaultdict(list)
    for (channel, pitch), strokes in track.strokes.items():
        for start, stop, velocity in _paired(strokes, end):
            is_drum = bool(_in_force(drums, "drums", channel, start, channel == 9))
            notes[channel, is_drum].append((start / quarter, stop / quarter, pitch, velocity))
    for (channel, is_drum), rows in sorted(notes.items()):
        array = note_array(rows)
        first = round(array[0, 0] * quarter)
        # Large scores share channels, so the track's own program comes first.
        of_any_track = _in_force(changes, "program", channel, first, None)
        program = _in_force(track.changes, "program", channel, first, of_any_track)
        yield Part(track.name, program, array, is_drum)


def _in_force(
    changes: list[tuple[int, str, int, int]], kind: str, channel: int, tick: int, value: int | None
) -> int | None:
    for when, what, where, new in changes:
        if when <= tick and (what, where) == (kind, channel):
            value = new
    return value
