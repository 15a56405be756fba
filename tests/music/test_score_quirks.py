import mido
import pytest

from stagework.core.errors import Unreadable
from stagework.music.scores.abc import read_abc
from stagework.music.scores.midi import read_midi
from stagework.music.scores.musicxml import read_musicxml
from stagework.music.scores.score import Part, Score, note_array
from stagework.music.scores.write_midi import write_midi
from tests.music.test_scores import midi, notes
from tests.source_files import zipped

HEAD = "L:1/4\nK:C\n"
NOTE = "00 903c40 60 803c00"


def pitches(score):
    return [pitch for _, _, pitch in notes(score)]


@pytest.mark.parametrize(
    "music",
    [
        "C!DE!F|",
        "+fermata+C+trill+D+ff+EF|",
        "!f!C!D.C.!D!8va(!E!<(!F|!",
        "CD|\n\nEF|]|",
        "C!DC!D!^!EF|",
    ],
)
def test_abc_decorations_and_line_breaks_add_and_lose_no_notes(music):
    (score,) = read_abc(f"X:1\n{HEAD}{music}\n\nNote this: play A | B twice")
    assert notes(score) == [[0, 1, 60], [1, 2, 62], [2, 3, 64], [3, 4, 65]]


def test_abc_has_old_chords_and_tunes_without_numbers():
    first, second = read_abc(f"T:One\n{HEAD}+CEG+|\n\nT:Two\n{HEAD}D|")
    assert (notes(first), pitches(second)) == ([[0, 1, 60], [0, 1, 64], [0, 1, 67]], [62])


def test_abc_voices_keep_their_names():
    voices = 'V:2 name="Oboe"\nV:1 name="Flute"\nV:Cello\n'
    (score,) = read_abc(f"X:1\nT:The horn\n{voices}{HEAD}[V:Cello] C|\n[V:1] c|\n[V:2] z| % a rest")
    assert {part.name: part.notes[0, 2] for part in score.parts} == {"Flute": 72, "Cello": 60}


def test_a_tick_rate_above_32767_is_not_smpte_time():
    assert notes(read_midi(midi("00 903c40 83b110 803c00", division=55_440))) == [[0, 1, 60]]


def test_a_data_byte_above_127_does_not_wrap_around():
    assert read_midi(midi("00 903c80 60 803c00")).parts[0].notes.tolist() == [[0, 1, 60, 127]]
    with pytest.raises(Unreadable, match="pitch 200"):
        read_midi(midi("00 90c840 60 80c800"))


@pytest.mark.parametrize(("reset", "is_drum"), [("", False), ("00 f008 43104c00007e00f7", True)])
def test_bank_127_holds_drums_only_in_xg(reset, is_drum):
    assert read_midi(midi(f"{reset} 00 b0007f {NOTE}")).parts[0].is_drum == is_drum


@pytest.mark.parametrize("programs", [[n % 15 for n in range(24)], list(range(40))])
def test_many_parts_never_give_one_channel_two_programs(tmp_path, programs):
    parts = [
        Part(f"P{n}", code, note_array([[0, 1, 30 + n, 80]])) for n, code in enumerate(programs)
    ]
    write_midi(tmp_path / "a.mid", Score(parts))
    played = {}
    for track in mido.MidiFile(tmp_path / "a.mid").tracks:
        first = {message.type: message for message in track}
        change, port = first["program_change"], first["midi_port"].port
        assert change.channel != 9
        assert played.setdefault((port, change.channel), change.program) == change.program
    assert max(played)[0] == (len(set(programs)) - 1) // 15
    read = read_midi((tmp_path / "a.mid").read_bytes())
    assert [(part.program, part.notes[0, 2]) for part in read.parts] == [
        (code, 30 + n) for n, code in enumerate(programs)
    ]


def note(step="C", before="", after=""):
    pitch = f"<pitch><step>{step}</step><octave>5</octave></pitch>"
    return f"<note>{before}{pitch}<duration>1</duration>{after}</note>"


def transpose(semitones, octaves=0):
    change = f"<chromatic>{semitones}</chromatic><octave-change>{octaves}</octave-change>"
    return f"<attributes><transpose>{change}</transpose></attributes>"


def xml(*bars):
    start = "<attributes><divisions>1</divisions></attributes>"
    measures = "".join(
        f'<measure number="{n}">{start}{bar}</measure>' for n, bar in enumerate(bars, 1)
    )
    parts = '<part-list><score-part id="P"><part-name>A</part-name></score-part></part-list>'
    return f'<score-partwise>{parts}<part id="P">{measures}</part></score-partwise>'.encode()


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        ([transpose(-2) + note(), transpose(-3) + note()], [[0, 1, 70], [1, 2, 69]]),
        ([note() + transpose(0, 1) + note()], [[0, 1, 72], [1, 2, 84]]),
        ([note(before="<cue/>") + note("E", "<cue/><chord/>") + note("D")], [[1, 2, 74]]),
        (
            [
                "<attributes><staves>2</staves></attributes>"
                + note()
                + note("D", after="<staff>2</staff>")
            ],
            [[0, 1, 72], [1, 2, 74]],
        ),
    ],
    ids=["another clarinet", "piccolo", "cue notes", "no staff"],
)
def test_musicxml_reads_as_it_sounds(bars, expected):
    assert notes(read_musicxml(xml(*bars))) == expected


def test_a_compressed_score_is_the_one_that_its_container_names():
    container = '<container><rootfiles><rootfile full-path="z.xml"/></rootfiles></container>'
    files = {"part.xml": xml(note()), "z.xml": xml(note("D")), "META-INF/container.xml": container}
    assert pitches(read_musicxml(zipped(files))) == [74]
