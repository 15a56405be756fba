import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import stagework
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import measure_all
from stagework.evaluation.scoring import score_rows
from stagework.music.melody.events import CUES, NOTHING, melodies_of, notes_of
from stagework.music.melody.models import CountTable
from stagework.music.melody.predictor import generate, read_primer
from stagework.music.melody.preprocessor import cues_of
from stagework.music.melody.reporter import copied_shares
from stagework.music.melody.settings import Evaluate
from stagework.music.scores.read import read_score
from stagework.music.scores.score import Part, Score, note_array
from stagework.music.scores.write_midi import write_midi
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table

MODELS = ["basic", "lookback", "attention", "recall", "ngram", "counts"]
CPU = torch.device("cpu")


@pytest.fixture
def tunes(prepared):
    return prepared("melody")


def score_of(notes, drum=False, **more):
    return Score([Part("", 0, note_array([[*note, 90] for note in notes]), drum)], **more)


def cues(events):
    """For melodies in 4/4."""
    steps = np.arange(events.shape[1])
    bars = np.broadcast_to(np.stack([steps % 16, 0 * steps + 16], 1), (*events.shape, 2))
    return torch.from_numpy(cues_of(events, bars))


def untrained(project, model):
    return project.set({"model": model}).context().new_model().eval().requires_grad_(False)


def test_a_melody_by_hand():
    # In D, with a pickup, a chord, a rest, and a lower note under a held one.
    notes = [
        [0, 0.5, 69],
        [0.5, 1, 74],
        [0.5, 1, 62],
        [1.25, 2.5, 78],
        [1.5, 2, 57],
        [2.5, 3, 79],
        [3, 3.25, 73],
    ]
    (melody,) = melodies_of(score_of(notes, metres=[(0, 2, 4)], pickup=0.5), 512)
    assert melody.shift == -14
    assert melody.events.tolist() == [0] * 6 + [9, 0, 14, 0, 1, 18, 0, 0, 0, 0, 19, 0, 13]
    assert melody.bars.tolist() == [[step % 8, 8] for step in range(19)]


def test_a_bar_of_silence_ends_a_melody_and_a_long_one_is_cut_and_folded():
    notes = [
        [0, 1, 60],
        [4.75, 5, 62],
        *([9 + beat, 10 + beat, [12, 120][beat % 2]] for beat in range(200)),
    ]
    first, second = melodies_of(score_of(notes, metres=[(0, 4, 4), (12, 3, 4)]), 512)
    assert (len(first.events), len(second.events)) == (20, 512)
    assert set(second.events.tolist()) == {0, 2, 26}
    assert second.bars[[0, 15, 16, 28]].tolist() == [[0, 16], [15, 16], [0, 12], [0, 12]]


def test_each_file_without_a_melody_says_why_and_none_at_all_is_an_error(project):
    scale = [[beat, beat + 1, 60 + beat % 12] for beat in range(40)]
    scores = {
        "drums": score_of(scale, drum=True),
        "short": score_of(scale[:9]),
        "dull": score_of([[a, b, 60] for a, b, _ in scale]),
        "void": Score([]),
    }
    for name, score in scores.items():
        write_midi(Path(f"data/raw/d/{name}.MID"), score)
    with pytest.raises(StageworkError, match="gave no examples"):
        project.set({"task": "melody", "data": "data/raw/d"}).run("ingest")
    reasons = project.table("data/ingested/skipped.csv")["reason"]
    assert all(
        word in reason
        for word, reason in zip(
            ["drums", "pitch classes", "7 bars", "no notes"], reasons, strict=True
        )
    )


def test_variants_of_a_tune_share_a_group(tunes):
    folder = Path(shutil.copytree("data/ingested/toy", "data/raw/mine"))
    score = read_score(folder / "tune_07.mid")
    notes = score.parts[0].notes * [2, 2, 1, 1] + [0, 0, 5, 0]
    notes[[3, 30], 2] += 2
    write_midi(folder / "variant.mid", replace(score, parts=[Part("", 0, notes)]))
    tunes.set({"data": str(folder)}).run("ingest")
    groups = list(read_table(Path("data/ingested/examples.h5"))["group"])
    assert groups[-1] == groups[6]
    assert len(set(groups)) == 40


def test_lookback_cues_by_definition():
    events = np.random.default_rng(0).integers(0, 3, (1, 60))
    by_name = dict(zip(CUES, cues(events)[0].T.tolist(), strict=True))
    padded = [NOTHING] * 40 + events[0].tolist()
    assert (by_name["previous"], by_name["event_1"], by_name["event_2"]) == (
        padded[39:-1],
        padded[24:-16],
        padded[8:-32],
    )
    assert by_name["repeat_1"][1:] == [padded[40 + n] == padded[24 + n] for n in range(59)]


@pytest.mark.parametrize("model", MODELS)
def test_no_model_sees_the_future(tunes, model):
    network, rng = untrained(tunes, model), np.random.default_rng(0)
    events = np.tile(rng.integers(0, 38, 32), 5)[None].repeat(2, 0)
    for step in (0, 1, 33, 140):
        changed = events.copy()
        changed[1, step:] = (changed[1, step:] + rng.integers(1, 38, 160 - step)) % 38
        first, second = network({"cues": cues(changed)})
        assert torch.allclose(first[: step + 1], second[: step + 1], atol=1e-6)
        assert not torch.allclose(first[step + 1 :], second[step + 1 :], atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_carried_state_equals_rereading(tunes, model):
    network, given = (
        untrained(tunes, model),
        cues(np.random.default_rng(0).integers(0, 38, (2, 70))),
    )
    state, steps = [], []
    for step in given.split(1, 1):
        logits, state = network.advance(step, state)
        steps.append(logits)
    assert torch.allclose(torch.cat(steps, 1), network({"cues": given}), atol=1e-5)


def test_measures_count_real_steps_only(tunes):
    network, learner = untrained(tunes, "attention"), tunes.context().learner
    events = [np.random.default_rng(size).integers(0, 38, size) for size in (3, 90, 41)]
    rows = [cues(steps[None])[0] for steps in events]
    table = Table(
        {"events": events, "cues": [row.numpy() for row in rows], "example": np.arange(3)}
    )
    measured = measure_all(learner.measures(), score_rows(learner, network, Chunks(table, CPU)))
    logits, true = (
        torch.cat([network({"cues": row[None]})[0] for row in rows]),
        torch.tensor(np.concatenate(events)),
    )
    assert measured["perplexity"] == pytest.approx(
        float(torch.nn.functional.cross_entropy(logits, true).exp()), rel=1e-5
    )
    assert measured["accuracy"] == pytest.approx(float((logits.argmax(1) == true).float().mean()))


def test_the_ngram_is_a_distribution_that_follows_its_counts(tunes):
    table = untrained(tunes, "ngram").table.exp()
    assert torch.allclose(table.sum(2), torch.tensor(1.0))
    train = read_table(Path("data/chunks/train.h5"))["events"]
    followers = [
        steps[at + 2]
        for steps in train
        for at in range(len(steps) - 2)
        if not steps[at : at + 2].any()
    ]
    assert float(table[0, 0, 0]) == pytest.approx(np.mean(np.array(followers) == 0), abs=0.01)


def test_lookback_learns_the_repeats_and_writes_samples(tunes):
    tunes.set({"model": "lookback", "lr": 0.03, "epochs": 8, "tasks.melody.evaluate.length": 64})
    tunes.set({"tasks.melody.evaluate.primer": [60, -2, -1, 64]}).run("train", "evaluate")
    assert tunes.metrics()["perplexity"] < 0.7 * tunes.metrics()["baseline"]["ngram"]["perplexity"]
    assert tunes.metrics()["samples_copied"] == 0
    notes = read_score(Path("reports/details/sample_4.mid")).parts[0].notes
    assert notes[:2, [0, 2]].tolist() == [[0, 60], [0.75, 64]]
    assert notes[0, 1] == 0.5


def test_a_primer_file_is_continued_in_its_own_key_and_metre(tunes):
    primer = [[0, 1, 78], [1, 2, 82], [2, 3, 85]]
    write_midi(Path("data/raw/primer.mid"), score_of(primer, metres=[(0, 3, 4)]))
    tunes.set({"model": "ngram", "tasks.melody.evaluate.primer": "data/raw/primer.mid"}).run(
        "train", "evaluate"
    )
    sample = read_score(Path("reports/details/sample_1.mid"))
    assert sample.parts[0].notes[:3, [0, 2]].tolist() == [[0, 78], [1, 82], [2, 85]]
    assert sample.metres == [(0, 3, 4)]


@pytest.mark.parametrize("key", [-1, -2])
def test_a_continuation_is_played_as_its_primer_is(tunes, key):
    notes = note_array([[0, 1, 70, 50], [1, 2, 72, 50], [2, 3, 74, 50]])  # in F, or in B flat
    primer = Score([Part("Oboe", 68, notes)], [(0, 80)], [(0, 6, 8)], keys=[(0, key)])
    write_midi(Path("primer.mid"), primer)
    tunes.set({"model": "counts"}).run("train")
    table = stagework.load("models/current/best").predict("primer.mid", count=20, temperature=0.5)
    samples = [read_score(Path(name)) for name in table["output"]]
    made, pitches = samples[0], np.concatenate([score.parts[0].notes[:, 2] for score in samples])
    assert (made.tempos, made.metres, made.keys) == (primer.tempos, primer.metres, primer.keys)
    (part,) = made.parts
    assert (part.name, part.program, set(part.notes[:, 3])) == ("Oboe", 68, {50})
    assert {int(pitch - 7 * key) % 12 for pitch in pitches} == {0, 2, 4, 5, 7, 9, 11}


def test_a_primer_comes_back_as_it_was_played(tunes):
    triplet = [[0, 1 / 3, 60, 40], [1 / 3, 2 / 3, 62, 70], [2 / 3, 1, 64, 100]]
    played = note_array([*triplet, [1, 1.9, 24, 60], [1, 1.9, 100, 60], [7.05, 8, 67, 80]])
    tempos = [(0, 80), (1, 100)]
    write_midi(Path("primer.mid"), Score([Part("", 0, played)], tempos, [(0, 3, 4)]))
    model = stagework.load(tunes.set({"model": "counts"}).run("train").root / "models/current/best")
    sample = read_score(Path(model.predict("primer.mid", count=1)["output"][0]))
    notes = sample.parts[0].notes
    assert notes[:6] == pytest.approx(played, abs=1e-3)
    assert notes[6:, 0].min() >= 8
    assert sample.tempos == tempos
    listed = read_score(Path(model.predict([24, -2, 100], count=1)["output"][0]))
    assert listed.parts[0].notes[:2, 2].tolist() == [24, 100]
    with pytest.raises(StageworkError, match="the primer has 32 steps"):
        model.predict("primer.mid", length=16)


def test_a_metre_can_be_asked_for(tunes):
    model = stagework.load(tunes.set({"model": "counts"}).run("train").root / "models/current/best")
    write_midi(Path("primer.mid"), score_of([[0, 1, 60]]))
    for primer in (None, [60], "primer.mid"):
        sample = read_score(Path(model.predict(primer, count=1, metre="6/8")["output"][0]))
        assert sample.metres == [(0, 6, 8)]
    settings = Evaluate(metre="3/4", length=30, count=1)
    (melody,) = generate(untrained(tunes, "ngram"), read_primer([], "3/4")[0], settings, CPU)
    assert melody.bars.tolist() == [[step % 12, 12] for step in range(30)]
    for wrong in ("3", "3/5", "0/4", "16/4"):
        with pytest.raises(StageworkError, match="like 3/4"):
            model.predict(metre=wrong)


def test_a_listed_primer_is_moved_to_c_only_if_it_is_in_another_key():
    for pitches, shift in (([62, -2, 66, 69, 73], -2), ([67, 71, -1, 74], 0), ([], 0)):
        melody = read_primer(pitches)[0]
        assert melody.shift == shift
        assert notes_of(melody.events, shift)[:, 2].tolist() == [
            pitch for pitch in pitches if pitch > 0
        ]


def test_the_table_of_counts_by_hand():
    table = CountTable(3, [[], [0]], caution=2)
    for contexts, events in (([0, 0], [1, 1]), ([0, 1], [2, 0])):
        table.count(torch.tensor(contexts)[:, None], torch.tensor(events))
    (loaded := CountTable(3, [[], [0]], caution=2)).load_state_dict(table.state_dict())
    overall = (np.array([1, 2, 1]) + 6 / 3) / (4 + 6)
    expected = np.array([(np.array([0, 2, 1]) + 4 * overall) / (3 + 4), overall])
    assert loaded(torch.tensor([[0], [2]])).numpy() == pytest.approx(expected)


def test_sampling_follows_the_temperature_and_the_seed(tunes):
    network = untrained(tunes, "ngram")

    def first_events(**settings):
        made = generate(
            network, read_primer([60, -2])[0], Evaluate(length=3, count=3000, **settings), CPU
        )
        return [melody.events[2] for melody in made]

    for temperature in (0.5, 2):
        shares = np.bincount(first_events(temperature=temperature), minlength=38) / 3000
        assert shares == pytest.approx(
            (network.table[14, 0] / temperature).softmax(0).numpy(), abs=0.025
        )
    assert first_events(seed=1) == first_events(seed=1) != first_events(seed=2)


def test_a_wide_beam_finds_the_likeliest_continuation(tunes):
    network = untrained(tunes, "recall")

    def likelihoods(events):
        return (
            network({"cues": cues(events)})
            .log_softmax(2)
            .gather(2, torch.tensor(events).long()[..., None])[:, 1:]
            .sum((1, 2))
        )

    def made(**settings):
        return np.stack(
            [
                melody.events
                for melody in generate(network, read_primer([60])[0], Evaluate(**settings), CPU)
            ]
        )

    everything = np.array([[14, *rest] for rest in itertools.product(range(38), repeat=2)])
    assert (
        made(length=3, count=1, temperature=0, beam=38)[0].tolist()
        == everything[likelihoods(everything).argmax()].tolist()
    )
    assert likelihoods(made(length=20, beam=5)).mean() > likelihoods(made(length=20)).mean()


def test_copying_is_counted_in_notes():
    source = np.array([[2 + note, 0] for note in range(30)]).ravel()
    half_copied = np.concatenate([source[10:40], np.full(15, 37)])
    assert copied_shares([source, half_copied, source[::2], source[:8]], [source]) == [1, 0.5, 0, 0]
