import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.decomposition import IncrementalPCA

from stagework.core.errors import StageworkError
from stagework.evaluation.loss import Loss
from stagework.evaluation.scoring import score_rows
from stagework.music.orchestration.frames import frame_measures
from stagework.music.orchestration.pairing import find_pieces, work_of
from stagework.music.orchestration.predictor import arrange
from stagework.music.orchestration.reader import Reader
from stagework.music.scores.instruments import instruments_of
from stagework.music.scores.read import read_score
from stagework.music.scores.score import Part, note_array
from stagework.music.scores.write_midi import write_midi
from stagework.sources.files import SourceFile
from stagework.sources.skips import Skips
from stagework.store.hdf5 import read_table
from stagework.store.normaliser import Normaliser
from tests.projects import PREPARATION, same_weights

KEY = "tasks.orchestration"


@pytest.fixture
def music(prepared):
    return prepared("orchestration")


@pytest.fixture
def mine(music):
    shutil.copytree("data/ingested/toy", "data/raw/mine")
    return music.set({"data": "data/raw/mine"})


def rewrite(name, change):
    path = Path("data/raw/mine", name)
    score = read_score(path)
    write_midi(path, replace(score, parts=change(score.parts)))


def ingested():
    return read_table(Path("data/ingested/examples.h5"))


def test_measures_by_hand():
    probabilities = torch.tensor([[0.8, 0.4, 0.2, 0.0], [0.0] * 4, [1.0, 0, 0, 0]])
    target = torch.tensor([[1.0, 1, 0, 0], [0.0] * 4, [1.0, 0, 0, 0]])
    measured = frame_measures(probabilities, target, sounding=torch.tensor([2.0, 0, 2]))
    expected = {
        "accuracy": [1.2 / 2.2, 1, 0.5],
        "hard_accuracy": [0.5, 1, 0.5],
        "precision": [1.2 / 1.4, 0, 1],
        "recall": [0.6, 0, 0.5],
        "f_score": [2.4 / 3.4, 0, 2 / 3],
        "true_accuracy": [0.75, 1, 1],
        "xent": [-np.log(0.8 * 0.4 * 0.8) / 4, 0, 0],
    }
    assert {name: values.tolist() for name, values in measured.items()} == {
        name: pytest.approx(values, abs=1e-6) for name, values in expected.items()
    }


@pytest.mark.parametrize("model", ["pitchwise", "recurrent", "mlp", "nade"])
def test_each_model_learns_and_its_arrangement_is_the_true_one(music, model):
    music.set({"model": model, "lr": 0.02, "epochs": 12}).run("train", "evaluate")
    assert (
        min(music.metrics()[name] for name in ("accuracy", "long_accuracy", "free_accuracy")) > 0.9
    )
    piece = ingested()["id"][read_table(Path("reports/details/results.h5"))["example"][0]]
    made, true = (
        read_score(Path("reports/details/arrangement.mid")),
        read_score(Path("data/ingested/toy", piece, "orchestra.mid")),
    )
    assert (made.tempos, made.metres) == (true.tempos, true.metres)
    assert [(part.name, part.program, part.notes.tolist()) for part in made.parts] == [
        (part.name, part.program, part.notes.tolist()) for part in true.parts
    ]


def test_an_arrangement_keeps_timing_that_is_off_the_grid(music):
    context = music.context()
    piano = note_array([[0, 1 / 3, 48, 50], [1 / 3, 2 / 3, 48, 99], [2, 3.01, 50, 70]])
    (cello,) = arrange(context.learner, context.learner.build("mlp"), piano, context.device)[-1:]
    assert cello.notes.tolist() == piano.tolist()


@pytest.mark.parametrize("model", ["rule", "repeat", "random"])
def test_a_baseline_can_be_the_model_and_skips_training(music, model):
    music.set({"model": model}).run("train", "evaluate")
    assert music.curves()["step"].tolist() == [0]
    measured = music.metrics()
    assert measured.pop("baseline")[model] == measured


def test_no_window_crosses_pieces_and_silence_is_no_target(mine):
    def pause(parts):
        return [replace(part, notes=np.delete(part.notes, 5, 0)) for part in parts]

    for piece in range(1, 13):
        rewrite(f"piece_{piece:02}/orchestra.mid", pause)
    context = mine.set({f"{KEY}.model.temporal_order": 3}).run(*PREPARATION).context()
    table = context.chunks["train"].table
    batch = context.learner.batch(context.chunks["train"], np.arange(len(table)), None)
    for row, lag in itertools.product(range(len(table)), (1, 2)):
        same_piece = row >= lag and table["example"][row - lag] == table["example"][row]
        assert torch.equal(batch["past"][row, -lag], batch["target"][row - lag] * bool(same_piece))
    assert context.learner.rows(table).tolist() == batch["target"].any(1).nonzero()[:, 0].tolist()
    assert len(context.learner.rows(table)) == len(table) - len(set(table["example"]))


def test_frame_level_keeps_what_event_level_counts(music):
    events = read_table(Path("data/chunks/train.h5"))
    expected = np.repeat(events["ensemble"], events["duration"].astype(int), 0)
    music.set({f"{KEY}.chunk.level": "frame"}).run("chunk")
    assert np.array_equal(read_table(Path("data/chunks/train.h5"))["ensemble"], expected)


def test_long_range_and_free_running_feed_the_models_own_frames_back(music):
    context = music.context()
    chunks = context.chunks["valid"]
    results = score_rows(context.learner, context.learner.build("repeat"), chunks)
    target = context.learner.batch(chunks, results["row"], None)["target"].numpy()
    before_gap = np.vstack([0 * target[:1], target])[results["row"] // 5 * 5]
    assert results["long_accuracy"] == pytest.approx(
        (target * before_gap).sum(1) / np.maximum(target, before_gap).sum(1), abs=1e-5
    )
    assert not results["free_accuracy"].any()


def test_long_range_measures_can_stop_a_run_and_keep_a_model(music):
    music.train({"train.monitor": "long_accuracy", "train.keep_best": "free_accuracy"})
    curves = music.curves()
    assert curves["monitored"].equals(curves["valid_long_accuracy"])
    assert (
        music.card("best_free_accuracy")["step"]
        == curves["step"][curves["valid_free_accuracy"].argmax()]
    )


def test_the_piano_normalisers(music):
    frames = np.unpackbits(read_table(Path("data/chunks/train.h5"))["piano"], 1).astype(float)

    def normalised(method):
        music.set({f"{KEY}.normalise": {"method": method, "components": 3}}).run("normalise")
        arrays = Normaliser.load(Path("data/normaliser")).arrays
        return (frames - arrays["shift"]) @ arrays["matrix"]

    assert np.array_equal(normalised("none"), frames)
    assert np.allclose(
        normalised("standardise"),
        (frames - frames.mean(0)) / np.maximum(frames.std(0), 0.1),
        atol=1e-5,
    )
    assert np.allclose(
        abs(normalised("pca")),
        abs(IncrementalPCA(3, batch_size=999).fit_transform(frames)),
        atol=1e-4,
    )


@pytest.mark.parametrize("model", ["pitchwise", "recurrent"])
def test_the_duration_is_an_input_only_on_request(music, model):
    for wanted in (False, True):
        context = music.set({"model": model, f"{KEY}.model.duration": wanted}).context()
        network, batch = context.new_model().eval(), context.loader().whole(0)
        assert (
            same_weights(network(batch), network({**batch, "duration": batch["duration"] * 4}))
            != wanted
        )


def test_the_sparsity_penalty_is_its_coefficient_times_the_probabilities(music):
    def loss(coefficient):
        context = music.set({f"{KEY}.train.sparsity": coefficient}).context()
        return (
            Loss(context.learner)
            .per_example({"logits": torch.zeros(64, 36)}, context.loader().whole(0))
            .sum(0)
        )

    assert torch.allclose(loss(0.1) - loss(0), torch.tensor(0.1 * 18), atol=1e-4)


def test_the_instrument_mask_limits_the_loss(mine):
    for piece in range(1, 7):
        rewrite(f"piece_{piece:02}/orchestra.mid", lambda parts: parts[1:])
    context = mine.set({f"{KEY}.train.instrument_mask": True}).run(*PREPARATION).context()
    batch, logits = context.loader().whole(0), torch.zeros(64, 36, requires_grad=True)
    Loss(context.learner).totals({"logits": logits}, batch).sum().backward()
    flute_plays = batch["target"][:, :12].any(1)
    assert 0 < flute_plays.sum() < 64
    assert torch.equal(logits.grad[:, :12].any(1), flute_plays)


def test_the_nade_samples_what_its_conditionals_define(music):
    model = (
        music.set({"model": "nade", f"{KEY}.model.num_ordering": 20000})
        .context()
        .new_model()
        .requires_grad_(False)
    )
    model.units = 2
    model.value.data, model.mask.data, model.correction.data = torch.randn(3, 2, 8)
    base, state = torch.randn(1, 2), torch.randn(1, 8)
    first = model.given(base, state, torch.zeros(1, 2), torch.zeros(1, 2)).sigmoid()[0]
    expected = []
    for unit, other in ((0, 1), (1, 0)):
        revealed = torch.eye(2)[[other]]
        off, on = (
            model.given(base, state, value * revealed, revealed).sigmoid()[0, unit]
            for value in (0, 1)
        )
        expected.append((first[unit] + torch.lerp(off, on, first[other])) / 2)
    assert torch.allclose(model.sample(base, state)[0], torch.stack(expected), atol=0.01)


def test_the_nade_hides_some_units_and_never_sees_them(music):
    context = music.set({"model": "nade", f"{KEY}.model.dropout": 0, "batch_size": 370}).context()
    model, batch = context.new_model(), context.loader().whole(0)
    counts = batch["revealed"].sum(1)
    assert (counts.min(), counts.max()) == (0, 35)
    assert same_weights(
        model(batch), model({**batch, "target": batch["target"] * batch["revealed"]})
    )


def test_an_unaligned_pair_is_aligned_and_an_unrelated_one_named(mine):
    rewrite(
        "piece_01/orchestra.mid",
        lambda parts: [
            replace(part, notes=part.notes * [2, 2, 1, 1] + [8, 8, 0, 0]) for part in parts
        ],
    )
    rewrite(
        "piece_02/orchestra.mid",
        lambda parts: [replace(part, notes=part.notes + np.array([0, 0, 6, 0])) for part in parts],
    )
    mine.run("ingest")
    assert mine.table("data/ingested/skipped.csv")["file"].tolist() == [
        "piece_02/orchestra.mid",
        "piece_02/piano.mid",
    ]
    assert mine.table("data/ingested/matches.csv")["match"][0] == 1
    frames = ingested()["frames"][0]
    assert np.array_equal(frames[:, 1], 2 * frames[:, 0] + 64)


def test_pairs_that_share_a_file_share_a_group(mine):
    shutil.copytree("data/raw/mine/piece_01", "data/raw/mine/piece_99")
    rewrite("piece_99/orchestra.mid", lambda parts: parts[:2])
    mine.run("ingest")
    groups = list(ingested()["group"])
    assert groups[0] == groups[-1]
    assert len(set(groups)) == 12


def test_ensemble_scores_alone_are_reduced(mine):
    for piano in Path("data/raw/mine").glob("*/piano.mid"):
        piano.unlink()
    rewrite(
        "piece_01/orchestra.mid", lambda parts: [replace(part, name="Violino") for part in parts]
    )
    mine.run("ingest")
    assert [known["name"] for known in ingested().meta["instruments"]][:3] == [
        "Violin",
        "Violin 2",
        "Violin 3",
    ]
    assert sorted(ingested()["piano"][0][:, :3].tolist()) == sorted(
        ingested()["ensemble"][0][:, :3].tolist()
    )


def test_a_map_beside_a_score_names_its_instruments(mine):
    mine.write(
        "data/raw/mine/piece_01/orchestra.csv",
        "Flute;Violin\r\nOboe and Horn;Erhu\r\n".encode("utf-16"),
    )
    mine.write("data/raw/mine/piece_02/orchestra.csv", "a,b\n1,2\n3,4\n")
    mine.run("ingest")
    assert [known["name"] for known in ingested().meta["instruments"]][:4] == [
        "Oboe",
        "Horn",
        "Erhu",
        "Cello",
    ]
    assert mine.table("data/ingested/skipped.csv")["file"].tolist() == ["piece_02/orchestra.csv"]


@pytest.mark.parametrize(
    ("name", "program", "expected"),
    [
        ("Flûte 2", 0, ["Flute"]),
        ("Cor anglais", 0, ["English horn"]),
        ("Violoncello", 0, ["Cello"]),
        ("Contrabassoon", 0, ["Bassoon"]),
        ("Double Bass", 0, ["Contrabass"]),
        ("Tenor Trombone", 0, ["Trombone"]),
        ("Track 3", 41, ["Viola"]),
        ("Bass drum", 0, []),
    ],
)
def test_instruments_by_name_or_program(name, program, expected):
    assert [
        instrument for instrument, _ in instruments_of(Part(name, program, note_array([])), {})
    ] == expected


def test_pairs_are_found_in_the_usual_layouts():
    pairs = {
        "a/piano.mid": "a/Orchestra.MID",
        "b_solo.mid": "b_orch.xml",
        "piano/c.mid": "orchestra/c.mid",
        "d/ORCH+piano_solo.mid": "d/other piano_orch.mid",
    }
    skips = Skips()
    pieces = find_pieces(
        [SourceFile(name, Path(name)) for name in [*pairs, *pairs.values(), "e/piano.mid"]], skips
    )
    assert {piece.piano.name: piece.ensemble.name for piece in pieces} == pairs
    assert [file for file, *_ in skips.entries] == ["e/piano.mid"]


def test_the_quartets_movements_stay_with_their_works():
    pieces = find_pieces(Reader.named_sets["quartets"]().files, Skips())
    assert len(pieces) == 46
    assert len({work_of(piece, "auto") for piece in pieces}) == 16


def test_one_bad_file_is_skipped_and_too_many_end_the_corpus(mine):
    mine.write("data/raw/mine/piece_03/piano.mid", b"not MIDI")
    assert (
        "piano.mid: it is not a MIDI file"
        in mine.run("ingest").table("data/ingested/skipped.csv")["reason"][0]
    )
    with pytest.raises(StageworkError, match="1 of the 12 inputs"):
        mine.set({f"{KEY}.ingest.max_bad_share": 0.05}).run("ingest")
