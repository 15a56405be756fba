"""Running free: the rule, chosen instruments, playable notes, and training on one's own past."""

from pathlib import Path

import numpy as np
import pytest
import torch

import stagework
from stagework.core.errors import StageworkError
from stagework.music.orchestration.data_settings import SPANS
from stagework.music.orchestration.models import Rule
from stagework.music.orchestration.predictor import arrange
from stagework.music.orchestration.preprocessor import piano_context
from stagework.music.orchestration.rollout import Players, run_free
from stagework.music.scores.instruments import chosen_voices
from stagework.music.scores.read import read_score
from stagework.music.scores.score import Part, Score, note_array, piano_roll, with_dynamics
from stagework.music.scores.write_musicxml import write_musicxml
from stagework.store.batching import BatchRng
from tests.music.test_orchestration import KEY, mine, music, rewrite  # noqa: F401
from tests.projects import PREPARATION

CPU = torch.device("cpu")
# A high instrument and a low one.
UNITS = np.array([(0, pitch) for pitch in range(55, 85)] + [(1, pitch) for pitch in range(36, 70)])


def frame(*notes):
    return torch.tensor([[float(tuple(unit) in notes) for unit in UNITS]])


def keys(*pitches):
    return torch.tensor([[float(pitch in pitches) for pitch in range(128)]])


def test_the_rule_by_hand():
    def played(piano, *last, **more):
        logits = Rule(UNITS)({"piano": keys(*piano), "past": frame(*last)[None], **more})["logits"]
        return set(map(tuple, UNITS[logits[0] > 0].tolist()))

    assert played([57, 64]) == {(0, 64), (1, 57)}  # by register
    assert played([57, 64], (0, 57)) == {(0, 57), (1, 64)}  # one is held, and the other is free
    assert played([58], (0, 57), (1, 40)) == {(0, 58)}  # by the last pitch
    assert played([40, 64], mask=torch.tensor(UNITS[None, :, 0] == 0).float()) == {(0, 64)}


def test_players_keep_to_their_ranges_and_voices_and_hold_notes():
    players = Players.of(UNITS, {0: (60, 80, 1), 1: (0, 127, 2)}, CPU)
    likely = 0.9 * frame((0, 57), (0, 64), (1, 40), (1, 45)) + 0.8 * frame((0, 67), (1, 50))
    assert torch.equal(
        players.choose(likely, frame(), keys()), frame((0, 64), (1, 40), (1, 45)) > 0
    )
    last = frame((0, 72), (1, 60), (1, 62))
    held = players.choose(0.9 * frame((0, 64)), last, keys(72, 60))
    assert torch.equal(held, frame((0, 64), (1, 60)) > 0)


def test_the_spans_by_hand():
    notes = note_array([[0, 1, 60, 80], [1, 1.5, 60, 80], [4, 5, 72, 80]])
    spans = piano_context(notes, 40, np.array([2, 8, 16]))["spans"]
    # Frames since and to go, by the edges 1, 2, 3, 5, 9, 17 and 33. Sounding adds eight.
    assert np.divmod(spans[:, 60], SPANS)[0].tolist() == [8 + 2, 8 + 0, 3]
    assert np.divmod(spans[:, 60], SPANS)[1].tolist() == [8 + 4, 8 + 3, 7]
    assert np.divmod(spans[2, 128], SPANS) == (3, 5)  # the class C comes back with 72


def test_the_context_does_not_tell_how_many_instruments_double_a_note():
    notes = note_array([[0, 1, 60, 80], [1, 2, 64, 90]])
    once, doubled = (piano_context(np.vstack([notes] * n), 16, np.arange(16)) for n in (1, 3))
    assert all(np.array_equal(once[name], doubled[name]) for name in once)


def test_instruments_are_chosen_by_any_of_their_names():
    known = ["Flute", "Violin", "Violin 2", "Cello"]
    assert chosen_voices(["violoncelle:2, violin  2", "Flutes"], known) == {3: 2, 2: 0, 0: 0}
    for given, message in (("Tuba", "not learnt"), ("Flute:0", "from 1"), ("cello,Cello", "twice")):
        with pytest.raises(StageworkError, match=message):
            chosen_voices([given], known)


def test_a_model_learns_who_stands_in_and_predict_takes_the_choice(mine):  # noqa: F811
    def without_flute(parts):
        return [
            Part("Violin", 40, note_array(np.vstack([parts[0].notes, parts[1].notes]))),
            parts[2],
        ]

    for piece in range(1, 13, 2):
        rewrite(f"piece_{piece:02}/orchestra.mid", without_flute)
    mine.set({"lr": 0.02, "epochs": 12, "split.test": 0.3}).run(*PREPARATION, "train", "evaluate")
    assert mine.metrics()["given_accuracy"] > 0.97 > 0.9 > mine.metrics()["free_accuracy"]

    piano = read_score(Path("data/raw/mine/piece_01/piano.mid"))
    marks = {"pickup": 1.0, "keys": [(0, 0)], "dynamics": [(0, 33)]}
    quiet = Part("Piano", 0, with_dynamics(piano.parts[0].notes, marks["dynamics"]))
    write_musicxml(Path("in.musicxml"), Score([quiet], [(0, 66)], [(0, 3, 4)], **marks))
    model = stagework.load("models/current/best")
    for instruments, voices in (("Violin, Cello", [2, 1]), (["Violin:1", "Cello"], [1, 1])):
        (output,) = model.predict("in.musicxml", instruments=instruments)["output"]
        midi, xml = (read_score(Path(output).with_suffix(end)) for end in (".mid", ".musicxml"))
        assert [part.name for part in xml.parts] == ["Violin", "Cello"]
        assert [piano_roll(part.notes, 999).sum(1).max() for part in midi.parts] == voices
        assert set(midi.parts[0].notes[:, 3]) == {33}
        assert (xml.tempos, xml.metres) == ([(0, 66)], [(0, 3, 4)])
        assert {name: getattr(xml, name) for name in marks} == marks
        assert midi.parts[1].notes[:, :3].tolist() == xml.parts[1].notes[:, :3].tolist()


def test_a_note_is_struck_again_only_where_the_piano_lets_go(music):  # noqa: F811
    learner = music.context().learner
    piano = note_array([[0, 4, 48, 80], [1, 2, 48, 80], [2, 3, 48, 80], [4, 5, 48, 80]])
    (cello,) = arrange(learner, learner.build("rule"), piano, CPU)
    assert cello.notes[:, :2].tolist() == [[0, 4], [4, 5]]


def test_an_own_past_is_what_running_free_plays(music, monkeypatch):  # noqa: F811
    monkeypatch.setattr("stagework.music.orchestration.learner.TOLD_SHARE", 0)
    settings = {f"{KEY}.train.own_past": 1}
    context = music.set(settings | {f"{KEY}.model.dropout": 0}).context()
    learner, chunks, model, seen = context.learner, context.chunks["train"], context.new_model(), []
    model.register_forward_hook(lambda _, given, outputs: seen.append(given[0]["past"]))
    rows = np.flatnonzero(np.isin(chunks.table["position"], [2, 4]))
    model(learner.batch(chunks, rows, BatchRng(0, 0, len(rows), slice(None))))
    (bits,) = run_free(learner, model, chunks, learner.players(CPU), [False])
    lags = np.arange(4, 0, -1)
    played = np.unpackbits(bits, 1, learner.units)[rows[:, None] - lags]
    assert played.any()
    assert np.array_equal(
        seen[0], played * (lags <= chunks.table["position"][rows, None])[..., None]
    )
