"""Write a score as a Standard MIDI File."""

import io
from pathlib import Path

from stagework.music.scores.score import Score

_TICKS = 960  # to a quarter
_DRUM_CHANNEL = 9
_CHANNELS = [channel for channel in range(16) if channel != _DRUM_CHANNEL]


def write_midi(path: Path, score: Score) -> None:
    import symusic

    def ticks(time: float) -> int:
        return round(time * _TICKS)

    written = symusic.Score(_TICKS)
    for time, tempo in score.tempos:
        written.tempos.append(symusic.Tempo(ticks(time), mspq=round(6e7 / tempo)))
    for time, sharps in score.keys:
        written.key_signatures.append(symusic.KeySignature(ticks(time), sharps, 0))
    for time, beats, unit in _with_pickup(score):
        written.time_signatures.append(symusic.TimeSignature(ticks(time), int(beats), int(unit)))
    for part in score.parts:
        track = symusic.Track(part.name, part.program or 0, part.is_drum)
        for start, end, pitch, velocity in part.notes.tolist():
            length = max(ticks(end) - ticks(start), 1)
            track.notes.append(symusic.Note(ticks(start), length, int(pitch), int(velocity)))
        written.tracks.append(track)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = written.dumps_midi()
    is_short = sum(not part.is_drum for part in score.parts) > len(_CHANNELS)
    path.write_bytes(_sharing_channels(content) if is_short else content)


def _with_pickup(score: Score) -> list[tuple[float, int, int]]:
    """List the metres. MIDI has no pickup, so it becomes a short bar with a separate metre."""
    unit = next((unit for unit in (4, 8, 16, 32) if not score.pickup * unit % 4), None)
    if not (score.pickup and unit):
        return score.metres
    _, *first = next((metre for metre in score.metres if not metre[0]), (0, 4, 4))
    later = {metre[0]: metre for metre in score.metres if metre[0] >= score.pickup}
    metres = {score.pickup: (score.pickup, first[0], first[1])} | later
    return [(0, round(score.pickup * unit / 4), unit), *metres.values()]


def _sharing_channels(content: bytes) -> bytes:
    """Share a channel among parts with the same program, and use more ports for more programs.

    symusic starts over after 15 parts, which would put two programs on one channel.
    """
    import mido

    file, programs = mido.MidiFile(file=io.BytesIO(content)), dict[int, int]()
    for track in file.tracks:
        change = next((message for message in track if message.type == "program_change"), None)
        if change is None or change.channel == _DRUM_CHANNEL:
            continue
        port, place = divmod(programs.setdefault(change.program, len(programs)), len(_CHANNELS))
        for message in track:
            if hasattr(message, "channel"):
                message.channel = _CHANNELS[place]
        track.insert(0, mido.MetaMessage("midi_port", port=port))
    file.save(file=(shared := io.BytesIO()))
    return shared.getvalue()
