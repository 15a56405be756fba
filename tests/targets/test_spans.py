"""The span target: valid tags, windows, its measures, and offsets into the user's own text."""

import json
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from seqeval import metrics

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.inputs.words.words import most_tokens_of_a_word, windows, word_places
from stagework.store.hdf5 import read_table
from stagework.targets.spans.tags import likeliest_tags
from tests.projects import STAGES

TOY = {"task": "text", "data": "toy", "tasks.text.ingest.label_kind": "spans"}
SMALL = {"tasks.text.model.hidden": 32, "epochs": 6}


def is_valid(tags):
    return all(not b or b % 2 or a in (b - 1, b) for a, b in pairwise((0, *tags)))


def test_the_likeliest_valid_tags_come_out():
    rng, valid = np.random.default_rng(0), list(filter(is_valid, product(range(5), repeat=4)))
    for probabilities in rng.dirichlet(np.ones(5), (200, 4)):
        best = max(valid, key=lambda tags: probabilities[range(4), tags].prod())
        assert tuple(likeliest_tags(probabilities, may_go_on=False)) == best


@pytest.mark.parametrize("room", [1, 2, 7, 30, 254])
def test_the_windows_fit_and_their_cores_hold_each_word_once(room):
    sizes = np.random.default_rng(0).integers(1, most_tokens_of_a_word(room) + 1, 500)
    cut, numbers = list(windows(sizes, room)), np.arange(500)
    assert np.concatenate([numbers[core] for _, core in cut]).tolist() == numbers.tolist()
    assert all(sizes[words].sum() <= room for words, _ in cut)
    assert all(words.start <= core.start < core.stop <= words.stop for words, core in cut)


def test_no_word_cuts_a_letter_from_its_mark_or_an_emoji_in_two():
    text = "Cafe\u0301's 5mg 👩\u200d👩\u200d👧, 東京"
    words = [text[start:end] for start, end in word_places(text)]
    assert words == ["Cafe\u0301", "'s", "5", "mg", "👩\u200d👩\u200d👧", ",", "東", "京"]


def as_tags(text, spans):
    starts = np.cumsum([0, *(len(word) + 1 for word in text.split()[:-1])])
    tags = ["O"] * len(starts)
    for start, end, kind in spans:
        for place in np.flatnonzero((starts >= start) & (starts < end)):
            tags[place] = f"{'B' if starts[place] == start else 'I'}-{kind}"
    return tags


@pytest.mark.parametrize("max_tokens", [256, 8])
def test_the_measures_are_seqevals_on_what_predict_gives(project, max_tokens):
    half_trained = {"train.max_steps": 14, "tasks.text.chunk.max_tokens": max_tokens}
    measured = project.set(TOY | SMALL | half_trained).run(*STAGES).metrics()
    examples = read_table(paths.EXAMPLES)
    test = examples.take(np.unique(read_table(paths.CHUNKS / "test.h5")["example"]))
    texts = list(test["text"])
    answers = stagework.load(paths.BEST_MODEL).predict(texts)["spans"]
    true = list(map(as_tags, texts, map(json.loads, test["spans"])))
    ours = list(map(as_tags, texts, ([[*span.values()][:3] for span in own] for own in answers)))
    report = metrics.classification_report(true, ours, output_dict=True)
    assert 0.1 < measured["span_f1"] < 1
    for name, (row, column) in {
        "span_f1": ("micro avg", "f1-score"),
        "span_precision": ("micro avg", "precision"),
        "span_recall": ("micro avg", "recall"),
        "macro_span_f1": ("macro avg", "f1-score"),
        "span_f1.person": ("person", "f1-score"),
    }.items():
        assert measured[name] == pytest.approx(report[row][column], abs=1e-6)
    page = (project.root / paths.REPORT).read_text()
    assert page.count('<mark class="missed">') > 1


def test_offsets_point_into_the_users_own_text_however_it_arrives(project):
    measured = project.set(TOY | SMALL).run(*STAGES).metrics()
    assert measured["span_f1"] > 0.85 > measured["baseline"]["dictionary"]["span_f1"] > 0
    text = "  🙂 cafe\u0301\u200b .  " + "The road from Alra to Moli is long .  " * 60
    project.write("new.txt", text + "\n \n\x9b\n")
    project.write("new.csv", pd.DataFrame({"text": [text]}).to_csv(index=False))
    project.write("new.jsonl", json.dumps({"text": text}))
    model = stagework.load(paths.BEST_MODEL)
    spans = model.predict([text])["spans"][0]
    assert all(text[span["start"] : span["end"]] == span["text"] for span in spans)
    assert [span["text"] for span in spans][-118:] == ["Alra", "Moli"] * 59
    for name in ("new.txt", "new.csv", "new.jsonl"):
        assert model.predict(name)["spans"][0] == spans
    assert model.predict("new.txt")["error"].tolist() == ["", "a text is empty", ""]
    for name, read in {"a.csv": pd.read_csv, "a.parquet": pd.read_parquet}.items():
        main(["predict", str(paths.BEST_MODEL), "new.txt", "-o", name])
        assert json.loads(read(name)["spans"][0]) == spans


def test_the_dictionary_finds_the_longest_training_span_and_a_new_kind_is_missed(ingest):
    train = "".join(f"New B-LOC\nYork I-LOC\nw{n} O\n\nNew B-ORG\nv{n} O\n\n" for n in range(9))
    test = "in O\nNew B-LOC\nYork I-LOC\n\nat O\nNew B-ORG\n\nBo B-PER\n\n"
    project = ingest("text", {"train.conll": train, "test.conll": test}).project
    measured = project.set(SMALL | {"encoder": "none", "epochs": 1}).run(*STAGES[1:]).metrics()
    scores = measured["baseline"]["dictionary"]
    assert (scores["span_precision"], scores["span_recall"]) == (1, pytest.approx(2 / 3))
