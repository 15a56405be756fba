import io

import mido
import numpy as np
import pytest

from stagework.core.errors import Unreadable
from stagework.music.scores.midi import read_midi
from stagework.music.scores.read import corpus_source, read_score, read_scores
from stagework.music.scores.score import Part, Score, note_array
from stagework.music.scores.write_midi import write_midi


def midi(*tracks, kind=1, division=96, between=b""):
    bodies = [bytes.fromhex(track + " 00 ff2f00") for track in tracks]
    header = (
        b"MThd"
        + (6).to_bytes(4)
        + kind.to_bytes(2)
        + len(tracks).to_bytes(2)
        + division.to_bytes(2)
    )
    return header + between + b"".join(b"MTrk" + len(body).to_bytes(4) + body for body in bodies)


def notes(score):
    return [note[:3] for part in score.pitched for note in part.notes.tolist()]


def test_what_mido_writes_reads_the_same():
    rng = np.random.default_rng(0)
    expected, time = [], 0
    track = mido.MidiTrack(
        [mido.MetaMessage("track_name", name="Flûte"), mido.Message("program_change", program=73)]
    )
    for rest, length, pitch in rng.integers(1, 128, (200, 3)).tolist():
        track += [
            mido.Message("note_on", note=pitch, time=rest * 999),
            mido.Message("note_off", note=pitch, time=length),
        ]
        expected.append(
            [(time + rest * 999) / 30720, (time := time + rest * 999 + length) / 30720, pitch]
        )
    track += [
        mido.MetaMessage("set_tempo", tempo=400000),
        mido.MetaMessage("time_signature", numerator=6, denominator=8),
    ]
    mido.MidiFile(ticks_per_beat=30720, tracks=[track]).save(file=(file := io.BytesIO()))
    score = read_midi(file.getvalue())
    assert notes(score) == expected
    assert (score.parts[0].name, score.parts[0].program) == ("Flûte", 73)
    assert (score.tempos, score.metres) == ([(time / 30720, 150)], [(time / 30720, 6, 8)])


TWO = [[0, 1, 60], [1, 2, 62]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(
            midi("00 903c40 60 3c00 00 f0027ef7 00 3e40 00 ff010141 60 3e00"),
            TWO,
            id="running status",
        ),
        pytest.param(midi("00 903c40 60 803c00", "00 903e40 60 803e00", kind=2), TWO, id="type 2"),
        pytest.param(
            midi("00 903c40 60 803c00", between=b"Junk\0\0\0\2ab") + b"*", TWO[:1], id="alien chunk"
        ),
        pytest.param(
            midi("00 903c40 60 903c40 60 ff0100"), [[0, 1, 60], [1, 2, 60]], id="never released"
        ),
        pytest.param(
            midi("00 903c40 60 903c40 00 803c00 60 803c00"),
            [[0, 1, 60], [1, 2, 60]],
            id="on before off",
        ),
        pytest.param(midi("00 903c40 60 b07b00 60 ff0100"), TWO[:1], id="all notes off"),
        pytest.param(midi("00 903c40 00 992440 60 803c00 00 892400"), TWO[:1], id="drums"),
        pytest.param(
            midi("00 f00a4110421240101500 1bf7 00 993c40 60 893c00"),
            TWO[:1],
            id="GS frees channel 10",
        ),
        pytest.param(midi("00 b00078 00 903c40 60 803c00"), [], id="a drum bank"),
        pytest.param(midi("00 903c40 32 803c00", division=0xE704), TWO[:1], id="SMPTE time"),
        pytest.param(midi("00 903c40 60 803c00 ffffff7f ff0100"), TWO[:1], id="a far end of track"),
    ],
)
def test_midi_worked_by_hand(content, expected):
    assert notes(read_midi(content)) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"<html>" * 9, "not a MIDI file"),
        (midi("00 903c40 60 803c00")[:-5], "cut off"),
        (midi("00 903c40", division=0), "0 ticks"),
        (midi("00 903c40 ffffff7f 803c00"), "the limit is 20,000"),
    ],
)
def test_bad_midi_gets_its_reason(content, expected):
    with pytest.raises(Unreadable, match=expected):
        read_midi(content)


def test_damaged_midi_is_read_or_refused_but_never_crashes():
    rng = np.random.default_rng(0)
    sound, outcomes = (
        midi("00 ff510307a120 00 ff580404021808 00 c028 00 903c40 60 3c00 00 f0027ef7 00 b07b00"),
        set(),
    )
    for _ in range(2000):
        content = bytearray(sound)
        for place in rng.integers(8, len(content), 2):
            content[place] = rng.integers(256)
        try:
            outcomes.add(type(read_midi(bytes(content))))
        except Unreadable:
            outcomes.add(Unreadable)
    assert outcomes == {Score, Unreadable}


def test_written_midi_plays_in_mido(tmp_path):
    parts = [
        Part("Viola", 41, note_array([[0, 1, 60, 70], [1, 2, 60, 70]])),
        Part("Horn", 60, note_array([[0, 4, 48, 70]])),
    ]
    write_midi(tmp_path / "a.MID", Score(parts, [(0, 60), (2, 120)], [(0, 3, 4)]))
    file = mido.MidiFile(tmp_path / "a.MID")
    assert file.length == pytest.approx(3, abs=0.01)
    programs = {
        message.channel: message.program for message in file if message.type == "program_change"
    }
    assert sorted(programs.values()) == [41, 60]
    assert notes(read_score(tmp_path / "a.MID")) == [[0, 1, 60], [1, 2, 60], [0, 4, 48]]


def test_musicxml_agrees_with_a_plain_reading_by_music21():
    import music21

    (file,) = corpus_source("bach/bwv66.6.mxl").files
    plain = music21.converter.parse(file.path, forceSource=True).stripTies()
    expected = [
        [note.offset, note.offset + note.quarterLength, note.pitch.midi]
        for part in plain.parts
        for note in part.flatten().notes
    ]
    score = read_score(file.path)
    assert notes(score) == expected
    assert score.pickup == 1


def test_musicxml_sounds_at_concert_pitch(tmp_path):
    (tmp_path / "a.xml").write_text(
        """<score-partwise><part-list>
        <score-part id="P"><part-name>Clarinet</part-name></score-part></part-list>
        <part id="P"><measure number="1"><attributes><divisions>1</divisions>
        <transpose><diatonic>-1</diatonic><chromatic>-2</chromatic></transpose></attributes>
        <note><pitch><step>D</step><octave>4</octave></pitch><duration>4</duration></note>
        </measure></part></score-partwise>"""
    )
    assert notes(read_score(tmp_path / "a.xml")) == [[0, 4, 60]]
    (tmp_path / "a.xml").write_text("<score-partwise><part")
    with pytest.raises(Unreadable, match="not valid MusicXML"):
        read_score(tmp_path / "a.xml")


def test_abc_has_its_pickup_and_repeats_but_no_ornaments(tmp_path):
    tunes = 'X:1\r\nT:Air é\r\nM:2/4\r\nL:1/4\r\nK:G\r\nD |: "G"~G {a}F | .A TB :|\r\n'
    tunes += "\r\nX:2\r\nT:No key\r\n"
    (tmp_path / "a.ABC").write_bytes(tunes.encode("utf-16"))
    score, broken = read_scores(tmp_path / "a.ABC")
    assert notes(score) == [
        [start, start + 1, pitch] for start, pitch in enumerate([62, *[67, 66, 69, 71] * 2])
    ]
    assert score.pickup == 1
    assert "no K: line" in str(broken)
