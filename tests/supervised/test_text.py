import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.inputs.text import fitting
from stagework.inputs.text.settings import Normalise
from stagework.inputs.text.vocabulary import Vocabulary
from stagework.layers.sequences import Sides
from stagework.sources.downloads import Download
from stagework.store.batching import BatchRng
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.normaliser import Normaliser
from stagework.supervised.text import reader
from stagework.supervised.text.models import BothWays
from tests.projects import PREPARATION, STAGES

MODELS = ["bag", "decomposable", "decomposable_intra", "esim", "ensemble"]
REVIEWS = "Review;Sentiment\n" + "".join(
    f"film {n} was {['<b>good</b> $x^$', 'bad'][n % 2]};{['=Liked ', 'NOT  liked'][n % 2]}\n"
    for n in range(80)
)


def own_table(project, content=REVIEWS, **more):
    project.write("data/raw/mine.csv", content)
    return project.set(
        {
            "task": "text",
            "data": "data/raw/mine.csv",
            "tasks.text.normalise.vectors": "none",
            **more,
        }
    )


def normaliser():
    return Normaliser.load(Path("data/normaliser"))


@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_pairs(text, model):
    text.set({"model": model, "lr": 0.01, "epochs": 12, "tasks.text.model.hidden": 32}).run(
        "train", "evaluate"
    )
    assert text.metrics()["accuracy"] > 0.9
    assert text.metrics()["baseline"]["majority"]["accuracy"] == pytest.approx(1 / 3, abs=1e-6)
    assert Path("reports/plots/attention.png").exists() == (model != "bag")


@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_single_texts_with_vectors_from_scratch(project, model):
    own_table(
        project, model=model, lr=0.01, batch_size=8, epochs=10, **{"train.monitor": "loss"}
    ).set({"tasks.text.model.hidden": 16}).run(*STAGES)
    assert project.metrics()["accuracy"] == 1
    assert project.card()["labels"] == ["=Liked", "NOT liked"]
    assert any(value.any() for name, value in project.weights().items() if "offsets" in name)


@pytest.mark.parametrize("enhanced", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_a_prediction_depends_on_neither_padding_nor_its_batch(text, model, enhanced):
    context = text.set({"model": model, "tasks.text.model.enhanced": enhanced}).context()
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 30, (24, 2))
    chunks = Chunks(
        Table(
            {
                "tokens": [rng.integers(0, 120, size) for size in lengths.sum(1)],
                "lengths": lengths,
                "label": np.zeros(24, int),
            }
        ),
        context.device,
    )
    network = context.new_model().eval()
    alone = torch.cat(
        [network(context.learner.batch(chunks, np.array([row]), None)) for row in range(24)]
    )
    for size in (2, 7, 24):
        rows = rng.permutation(24)[:size]
        assert torch.allclose(
            network(context.learner.batch(chunks, rows, None)), alone[rows], atol=1e-5
        )


def test_the_lstm_equals_torchs_packed_bidirectional_one():
    torch.manual_seed(0)
    ours, plain = BothWays(6), torch.nn.LSTM(6, 3, bidirectional=True)
    plain.load_state_dict(
        ours.forwards.state_dict()
        | {f"{name}_reverse": v for name, v in ours.backwards.state_dict().items()}
    )
    lengths, tokens = [2, 5, 1], torch.randn(8, 6, requires_grad=True)
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]
    got = ours(tokens, Sides({"mask0": mask, "slots0": mask.flatten().nonzero()[:, 0]}))
    expected = torch.cat([plain(text)[0] for text in tokens.split(lengths)])
    assert torch.allclose(got, expected, atol=1e-6)
    assert torch.allclose(
        *(torch.autograd.grad(output.square().sum(), tokens)[0] for output in (got, expected)),
        atol=1e-6,
    )


def test_only_symmetric_labels_are_swapped(text):
    context = text.set({"tasks.text.train.symmetric_labels": "Contradiction"}).context()
    batch = context.learner.batch(
        context.chunks["train"], np.arange(600), BatchRng(0, 0, 600, slice(None))
    )
    swapped = batch["mask1"].sum(1) == 8  # the length of every premise
    assert set(batch["label"][swapped].tolist()) == {0}
    assert 70 < swapped.sum() < 130


def test_class_weights_tilt_the_predictions(text):
    text.set({"lr": 0.01, "epochs": 1, "tasks.text.train.class_weights": {"entailment": 1000}}).run(
        "train", "evaluate"
    )
    assert text.table("reports/details/confusion.csv")["entailment"].sum() == 90


def test_balanced_weights_give_each_class_the_same_total(project):
    own_table(project, REVIEWS + "".join(f"more {n};NOT liked\n" for n in range(200)))
    context = (
        project.set({"tasks.text.train.class_weights": "balanced"}).run(*PREPARATION).context()
    )
    batch = context.learner.batch(
        context.chunks["train"], np.arange(len(context.chunks["train"].table)), None
    )
    first, second = np.bincount(batch["label"], batch["weight"])
    assert first == pytest.approx(second, rel=1e-5)


def test_vectors_are_frozen_unless_tuned(text):
    assert "words.offsets.weight" not in text.train()
    assert text.train({"tasks.text.model.tune_vectors": True})["words.offsets.weight"].any()


def test_mistakes_are_listed_with_their_texts_surest_first(text):
    text.set({"epochs": 1}).run("train", "evaluate")
    mistakes = text.table("reports/details/mistakes.csv")
    assert mistakes["probability"].is_monotonic_decreasing
    assert (mistakes["label"] != mistakes["predicted"]).all()
    file, line = mistakes["id"][0].split(":")
    row = json.loads(Path("data/ingested/toy", file).read_text().splitlines()[int(line) - 1])
    assert mistakes.loc[0, ["text", "text_pair", "label"]].tolist() == list(row.values())


def test_normalisations_agree_with_scikit_learn_and_keep_zero_vectors():
    vectors = np.random.default_rng(0).normal(2, 3, (40, 6)).astype(np.float32)
    vectors[0] = 0
    sample, pca = vectors[1:30], PCA(2).fit(vectors[1:30])
    expected = {
        "none": vectors,
        "unit": normalize(vectors),
        "standardise": StandardScaler().fit(sample).transform(vectors),
        "remove_top": vectors - pca.inverse_transform(pca.transform(vectors)),
    }
    for method, values in expected.items():
        got = fitting.normalise_vectors(vectors, np.arange(30), Normalise(method=method))
        assert np.allclose(got[1:], values[1:], atol=1e-4)
        assert not got[0].any()


def test_the_vocabulary_keeps_common_words_and_reports_missing_ones(project, capsys):
    project.write("data/raw/v.txt", "common 3 4\nrare 1 1\nfilm 0 2\nwas 5 0\n")
    own_table(project, REVIEWS.replace("film", "Film")).set(
        {
            "tasks.text.normalise": {"vectors": "data/raw/v.txt", "keep_common": 1},
            "tasks.text.chunk.max_tokens": 5,
        }
    )
    project.run(*PREPARATION)
    common, film, rare, again = Vocabulary(normaliser().facts["words"]).encode(
        ["common FILM rare rare"]
    )[0]
    assert np.allclose(normaliser().arrays["vectors"][[common, film]], [[0.6, 0.8], [0, 1]])
    assert rare == again >= 3
    output = capsys.readouterr().out
    good, bad = normaliser().facts["label_counts"]  # of 15 and 4 tokens, two of them known
    assert f"cover {2 * (good + bad) / (15 * good + 4 * bad):.2%} of the training" in output
    assert f"train: {good + bad} rows; {good} texts cut to 5 tokens" in output


def test_every_dropped_row_is_counted_with_its_reason_and_line(project):
    own_table(project, REVIEWS + "a;-\nb;-1.0\nc;\n;bad\n\nd;e;f\n")
    project.set({"tasks.text.ingest.unlabelled": ["-", -1]}).run("ingest")
    skipped = project.table("data/ingested/skipped.csv")
    assert skipped["line"].tolist() == [82, 83, 84, 85, 87]
    assert skipped["reason"].nunique() == 5
    assert len(read_table(Path("data/ingested/examples.h5"))) == 80


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.csv": "Title\nSatz,Note\nx,1\n"}, "text column cannot be told.*Found: 'Satz', 'Note'"),
        ({"a.csv": "text,class,category\nx,1,2\n"}, "label column cannot be told"),
        ({"a.csv": ""}, "a.csv: it is empty"),
        ({"a.csv": "text,label\n"}, "gave no examples"),
        ({"a.csv": "text,label\n" + "a,b,c\n" * 3 + "x,y\n"}, "3 of the 4 inputs .* a.csv line 2"),
        (
            {"a.csv": REVIEWS, "b.csv": "premise,hypothesis,label\na,b,c\n"},
            "mix single texts and pairs",
        ),
        (
            {"train.csv": REVIEWS, "test.csv": "text,label\nx,meh\ny,NOT liked\n"},
            r"'meh' \(first at test.csv:2\).*'NOT liked' \(36\)",
        ),
    ],
)
def test_a_table_that_cannot_serve_gets_a_message(project, files, expected):
    for name, content in files.items():
        project.write(f"data/raw/d/{name}", content)
    with pytest.raises(StageworkError, match=expected):
        project.set({"task": "text", "data": "data/raw/d", "encoder": "none"})
        project.set({"tasks.text.normalise.vectors": "none"}).run(*PREPARATION)


def test_named_sets_come_from_a_mirror(text, tmp_path, monkeypatch):
    toy = Path(shutil.copytree("data/ingested/toy", tmp_path / "toy"))

    def mirrored(name, members):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, source in members.items():
                archive.write(toy / source, member)
        return Download(
            f"http://127.0.0.1/{name}",
            f"sha256:{hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()}",
        )

    splits = {"train": "train", "dev": "valid", "test": "test"}
    members = {
        f"{folder}snli_1.0_{theirs}.{ending}": f"{ours}.jsonl"
        for theirs, ours in splits.items()
        for ending in ("jsonl", "txt")
        for folder in ("snli_1.0/", "__MACOSX/snli_1.0/._")
    }
    monkeypatch.setattr(reader, "SNLI", mirrored("snli_1.0.zip", members))
    glove = mirrored(
        "glove.6B.zip", {"glove.6B.50d.txt": "test.jsonl", "glove.6B.300d.txt": "vectors.vec"}
    )
    monkeypatch.setitem(
        fitting.NAMED_VECTORS, "glove.6B", (glove, fitting.NAMED_VECTORS["glove.6B"][1])
    )
    monkeypatch.setenv("STAGEWORK_MIRROR", str(tmp_path))
    text.set({"data": None}).run(*PREPARATION)
    assert [len(read_table(Path(f"data/chunks/{name}.h5"))) for name in splits.values()] == [
        600,
        90,
        90,
    ]
    assert normaliser().arrays["vectors"].shape[1] == 16


def test_a_hugging_face_model_gives_its_table_and_tokenizer(text, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    try:
        text.set({"tasks.text.normalise.vectors": "hf:sentence-transformers/all-MiniLM-L6-v2"}).run(
            "normalise"
        )
    except StageworkError as error:
        if "cannot be reached" in str(error):
            pytest.skip("Hugging Face cannot be reached")
        raise
    vocabulary, vectors = (
        Vocabulary([], normaliser().facts["tokenizer"]),
        normaliser().arrays["vectors"],
    )
    assert vectors.shape == (30522, 384)
    assert vocabulary.tokens("Dozes") == ["do", "##zes"]
    dog, puppy, tax = vectors[vocabulary.encode(["dog puppy tax"])[0]]
    assert dog @ puppy > dog @ tax + 0.2
    text.set({"lr": 0.01, "epochs": 8}).run("chunk", "train", "evaluate")
    assert text.metrics()["accuracy"] > 0.6
