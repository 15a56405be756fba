"""Writing a score as a Standard MIDI File."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stagework.io.scores.score import Part, Score

_TICKS = 960  # to a quarter
_DRUM_CHANNEL = 9
_CHANNELS = [channel for channel in range(16) if channel != _DRUM_CHANNEL]


def write_midi(path: Path, score: Score) -> None:
    from mido import MetaMessage, MidiFile

    timing = [
        *((at, MetaMessage("set_tempo", tempo=round(6e7 / rate))) for at, rate in score.tempos),
        *(
            (at, MetaMessage("time_signature", numerator=int(beats), denominator=int(unit)))
            for at, beats, unit in score.metres
        ),
    ]
    tracks = [[(_ticks(at), message) for at, message in timing]]
    tracks += map(list, map(_messages, score.parts, _voices(score.parts)))
    path.parent.mkdir(parents=True, exist_ok=True)
    MidiFile(ticks_per_beat=_TICKS, charset="utf-8", tracks=list(map(_track, tracks))).save(path)


def _ticks(time: float) -> int:
    return round(time * _TICKS)


def _voices(parts: list[Part]) -> list[int]:
    """A number for each part's channel. Where they run short, parts with one program share one."""
    is_short = sum(not part.is_drum for part in parts) > len(_CHANNELS)
    numbers: dict[int, int] = {}
    return [
        0
        if part.is_drum
        else numbers.setdefault((part.program or 0) if is_short else n, len(numbers))
        for n, part in enumerate(parts)
    ]


def _messages(part: Part, voice: int) -> Iterator[tuple[int, Any]]:
    from mido import Message, MetaMessage

    port, place = divmod(voice, len(_CHANNELS))
    channel = _DRUM_CHANNEL if part.is_drum else _CHANNELS[place]
    program = Message("program_change", channel=channel, program=part.program or 0)
    yield 0, MetaMessage("track_name", name=part.name)
    yield 0, MetaMessage("midi_port", port=port)
    yield 0, program
    for start, end, pitch, velocity in part.notes.tolist():
        key = {"channel": channel, "note": int(pitch)}
        yield _ticks(start), Message("note_on", velocity=int(velocity), **key)
        yield max(_ticks(end), _ticks(start) + 1), Message("note_off", **key)


def _track(messages: list[tuple[int, Any]]) -> list[Any]:
    """In order of time. A key is released before it is struck again."""
    ordered = sorted(messages, key=lambda own: (own[0], own[1].type == "note_on"))
    earlier = [0, *(tick for tick, _ in ordered)]
    return [own.copy(time=tick - last) for (tick, own), last in zip(ordered, earlier, strict=False)]
