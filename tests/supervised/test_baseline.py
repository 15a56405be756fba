"""`baseline.linear`, and what is said about it."""

import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from stagework.core import paths
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.supervised.candidates import baseline
from stagework.targets.identities.whitening import fit_whitening
from tests.encoders import reviews, use_encoder
from tests.projects import PREPARATION, STAGES

BASELINE = (*PREPARATION, "baseline")


def linear():
    return read_table(paths.LINEAR_RESULTS)


def accuracy():
    return (linear()["logits"].argmax(1) == linear()["label"]).mean()


def own_texts(project, text):
    project.write("data/raw/own.csv", text)
    settings = {"tasks.text.normalise.vectors": "none", "tasks.text.normalise.min_count": 1}
    return project.set({"task": "text", "data": "data/raw/own.csv", **settings})


def test_characters_carry_over_to_words_that_training_never_saw(project):
    rows = (f"{'qxzvk'[n % 5]}{n}{['ness', 'ingly'][n % 2]},{n % 2}" for n in range(100))
    own_texts(project, "\n".join(["text,label", *rows])).run(*BASELINE)
    assert accuracy() == 1


def test_a_pair_is_seen_as_more_than_its_two_texts(project):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghij"), 7)) for _ in range(400)]
    rows = (f"{words[n]},{words[n + 200 * (n % 2)]},{n % 2}" for n in range(200))
    own_texts(project, "\n".join(["text,text_pair,label", *rows])).run(*BASELINE)
    assert accuracy() > 0.95


def test_with_an_encoder_images_get_logistic_regression_on_all_their_embeddings(project):
    use_encoder(project, "vit").run(*BASELINE)
    *known, test = (read_table(paths.CHUNKS / f"{name}.h5") for name in ("train", "valid", "test"))
    cost = float(re.search(r"C = ([\d.e+]+)", linear().meta["about"])[1]) / 32
    scaler = StandardScaler().fit(known[0]["embedding"])
    features, labels = (np.concatenate([t[name] for t in known]) for name in ("embedding", "label"))
    oracle = LogisticRegression(C=cost).fit(scaler.transform(features), labels)
    expected = oracle.decision_function(scaler.transform(test["embedding"]))
    assert np.corrcoef(expected.ravel(), linear()["logits"].ravel())[0, 1] > 0.999


@pytest.mark.parametrize("task", ["text", "images"])
def test_the_test_split_shapes_neither_the_fit_nor_its_tuning(prepared, task):
    project = prepared(task)
    before = project.outputs([paths.BASELINE])
    test = read_table(paths.CHUNKS / "test.h5")
    half = test.take(np.arange(len(test) // 2))
    (paths.CHUNKS / "test.h5").unlink()
    write_table(paths.CHUNKS / "test.h5", Table({**half.columns, "label": 0 * half["label"]}))
    after = project.run("baseline").outputs([paths.BASELINE])
    assert [name for name in before if before[name] != after[name]] == [str(paths.LINEAR_RESULTS)]


def test_a_large_set_is_sampled_with_every_class_and_that_is_said(project, monkeypatch):
    monkeypatch.setattr(baseline, "_MOST_VALUES", 2000)
    own_texts(project, reviews(300) + "one of a kind,rare\n").run(*BASELINE)
    used = int(re.search(r"a sample of (\d+) of the", linear().meta["about"])[1])
    assert 10 < used < 30
    assert linear()["logits"].shape[1] == 4


def test_many_characters_give_up_their_ngrams_before_any_example(project, monkeypatch):
    monkeypatch.setattr(baseline, "_MOST_CHARACTERS", 4000)
    own_texts(project, reviews(300).replace("The ", "and so on " * 10)).run(*BASELINE)
    assert "on TF-IDF of words," in linear().meta["about"]
    assert (linear().meta["is_sample"], accuracy()) == (False, 1)


def test_whitening_mutes_what_varies_within_a_person():
    rng = np.random.default_rng(0)

    def people(first):
        identity = np.repeat(np.arange(first, first + 20), 6)
        values = np.repeat(rng.normal(size=(20, 8)), 6, 0) + rng.normal(size=(120, 8)) * [
            9,
            *[0.2] * 7,
        ]
        return values, Table({"identity": identity, "enrols": np.arange(120) % 2 == 0})

    matrix, separation = fit_whitening(*people(0), *people(20))
    assert matrix[0, 0] < 0.2 * matrix[1, 1]
    assert separation > 2


@pytest.mark.parametrize(
    ("task", "settings", "said"),
    [
        ("text", {"model": "majority"}, "does not beat .* It is worse. Try a pretrained encoder"),
        ("images", {"epochs": 6}, "does not beat .* within the noise. Try .*encoder=facebook"),
    ],
)
def test_a_model_that_does_not_beat_it_is_told_so_first(prepared, task, settings, said, capsys):
    project = prepared(task).set(settings).run("train")
    capsys.readouterr()
    metrics = project.run("evaluate").metrics()
    assert re.search(said, " ".join(capsys.readouterr().out.splitlines()[1:3]))
    page = re.sub(r"</p>\s*<p>", " ", paths.REPORT.read_text())
    assert re.search(f'<div class="answer">\\s*<p>[^<]*{said}', page)
    assert list(metrics["baseline"]) == ["linear", "majority"]
    assert metrics["baseline"]["linear"]["accuracy"] == pytest.approx(accuracy(), abs=1e-6)


def test_a_model_that_beats_it_is_told_so(project, capsys):
    """Only the order of two distant words tells the label, and TF-IDF cannot see that."""
    orders = ["red so so blue", "blue so so red"]
    rows = (f"{n // 2} so {orders[n % 2]} so,{n % 2}" for n in range(300))
    own_texts(project, "\n".join(["text,label", *rows]))
    project.set({"model": "esim", "tasks.text.model.hidden": 16, "lr": 0.02, "batch_size": 8})
    project.run(*STAGES)
    output = capsys.readouterr().out
    assert re.search(r"The model \(esim\) beats the \w+ baseline: test accuracy 1.0000", output)
    assert "beats the linear baseline" in output
