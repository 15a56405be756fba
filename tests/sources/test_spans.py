"""Texts with spans, as people and their tools save them."""

import io
import json

import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from stagework.core.errors import StageworkError
from stagework.project.infer_task import infer_task
from stagework.sources.files import open_source

WORDS = ["Ada", "King", "Bo", "went", "to", "Oslo"]
SCHEMES = {
    "BIO": "B-PER I-PER B-PER O O B-LOC",
    "IOB1": "I-PER I-PER B-PER O O I-LOC",
    "BIOES": "B-PER E-PER S-PER O O S-LOC",
    "BILOU": "B-PER L-PER U-PER O O U-LOC",
}
BIO = SCHEMES["BIO"].split()
NAMES = [("Ada King", "per"), ("Bo", "per"), ("Oslo", "loc")]
# Two spaces, an emoji, a combining mark and a line break come before the spans.
TEXT = " 🙂🙂  Cafe\u0301\nAda King, Bo in Oslo"
OFFSETS = [[TEXT.index(words), TEXT.index(words) + len(words), kind] for words, kind in NAMES]
BY_BROWSER = [[start + 2, end + 2, kind] for start, end, kind in OFFSETS]


def spans(found):
    pairs = zip(found.examples["text"], map(json.loads, found.examples["spans"]), strict=True)
    return [[(text[start:end], kind) for start, end, kind in own] for text, own in pairs]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def conll(line="{word}\t{tag}", tags=BIO, count=2):
    rows = zip(WORDS, tags, strict=True)
    return ("".join(line.format(word=w, tag=t) + "\n" for w, t in rows) + "\n") * count


def studio(offsets):
    return [
        {"start": start, "end": end, "text": words, "labels": [kind]}
        for (start, end, kind), (words, _) in zip(offsets, NAMES, strict=True)
    ]


def task(*readings, id=1):
    results = ([{"type": "labels", "value": value} for value in own] for own in readings)
    return {"id": id, "data": {"text": TEXT}, "annotations": [{"result": own} for own in results]}


def hugging_face():
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    feature = {"feature": {"_type": "ClassLabel", "names": names}, "_type": "Sequence"}
    about = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    row = {"tokens": WORDS, "ner_tags": list(map(names.index, BIO))}
    parquet.write_table(pyarrow.Table.from_pylist([row], metadata=about), content := io.BytesIO())
    return content.getvalue()


def keyed(*keys):
    return [dict(zip(keys, span, strict=True)) for span in OFFSETS]


TOKENS = [
    {"orth": word, "ner": tag} for word, tag in zip(WORDS, SCHEMES["BILOU"].split(), strict=True)
]
FLAT = {"id": 1, "annotator": 1, "annotation_id": 4, "text": TEXT}
SAVED = {
    "doccano.jsonl": lines({"id": 1, "text": TEXT, "label": OFFSETS, "Comments": []}),
    "doccano-browser.jsonl": lines({"id": 1, "text": TEXT, "label": BY_BROWSER, "Comments": []}),
    "relations.jsonl": lines(
        {"text": TEXT, "entities": keyed("start_offset", "end_offset", "label")}
    ),
    "studio.json": json.dumps([task(studio(OFFSETS))], indent=1),
    "studio-browser.json": json.dumps([task(studio(BY_BROWSER))]),
    "studio-min.json": json.dumps([FLAT | {"label": studio(OFFSETS)}]),
    "studio.csv": pd.DataFrame([FLAT | {"label": json.dumps(studio(OFFSETS))}]).to_csv(index=False),
    "prodigy.jsonl": lines(
        {
            "text": TEXT,
            "spans": keyed("start", "end", "label"),
            "_input_hash": 1,
            "answer": "accept",
        },
        {"text": TEXT, "spans": [], "_input_hash": 2, "answer": "reject"},
    ),
    "doc.json": json.dumps({"text": TEXT, "ents": keyed("start", "end", "label")}),
    "examples.json": json.dumps([[TEXT, {"entities": OFFSETS}]]),
    "corpus.json": json.dumps([{"id": 0, "paragraphs": [{"sentences": [{"tokens": TOKENS}]}]}]),
    "tokens.jsonl": lines({"tokens": WORDS, "ner_tags": BIO}),
    "hub.parquet": hugging_face(),
    "words.csv": "Sentence #,Word,Tag\nSentence: 1" + conll(",{word},{tag}", count=1),
    **{f"{name}.conll": conll(tags=tags.split(), count=1) for name, tags in SCHEMES.items()},
    "tag-first.bio": conll("{tag} {word}", count=1),
    "2003.txt": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NNP B-NP {tag}", count=1),
    "numbered.tsv": "# a comment\n" + conll("1\t{word}\t{tag}", count=1).replace("\n", "\r\n"),
    "sheet.csv": conll('"{word}";"{tag}"', count=1).replace("\n\n", "\n;\n"),
    "composed.jsonl": "# a comment\n"
    + lines({"text": TEXT, "spans": [[start - 1, end - 1, kind] for start, end, kind in OFFSETS]}),
    "header.tsv": "word\ttag\n" + conll(count=1),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_notation_gives_the_same_spans(ingest, name):
    found = ingest("text", {name: SAVED[name]})
    assert spans(found) == [NAMES]
    assert found.examples["text"][0] in (TEXT, " ".join(WORDS))
    assert infer_task(open_source(found.project.root / "data/raw/mine")) == "text"


def test_spans_beside_a_class_are_not_the_labels_unasked(ingest):
    rows = ({"text": f"{TEXT} {n}", "entities": OFFSETS, "label": "ab"[n % 2]} for n in range(6))
    files = {"a.jsonl": lines(*rows)}
    assert ingest("text", files).labels == {"a": 3, "b": 3}
    assert spans(ingest("text", files, label="entities")) == [NAMES] * 6


def test_a_text_without_spans_is_kept_and_a_faulty_one_is_listed(ingest):
    good = [{"text": f"{TEXT} {n}", "spans": OFFSETS} for n in range(9)]
    bad = [
        {"text": "Bo", "spans": [[0, 9, "per"]]},
        {"text": TEXT[3:], "spans": studio(OFFSETS)[:1]},
    ]
    found = ingest("text", {"a.jsonl": lines({"text": "nobody"}, *bad, *good)})
    assert spans(found) == [[], *[NAMES] * 9]
    assert "beyond its text" in found.skipped["a.jsonl:2"]
    assert "quotes" in found.skipped["a.jsonl:3"]


def test_the_majority_decides_on_each_span_and_a_tie_is_listed(ingest):
    all, two = studio(OFFSETS), studio(OFFSETS)[:2]
    found = ingest("text", {"a.json": json.dumps([task(all, two, two), task(all, two, id=2)])})
    assert spans(found) == [NAMES[:2]]
    assert "tied" in found.skipped["a.json:2"]
    assert found.examples.meta["agreement"] == {"share": pytest.approx(1 / 6), "examples": 2}


@pytest.mark.parametrize("marker", ["-DOCSTART- O\n\n", "# newdoc id = 7\n", None])
def test_a_document_stays_in_one_split(ingest, marker):
    documents = ["".join(f"w{d} O\ns{n} B-X\n\n" for n in range(5)) for d in range(20)]
    files = {f"{n}.conll": text for n, text in enumerate(documents)}
    found = ingest("text", {"all.conll": marker + marker.join(documents)} if marker else files)
    splits = found.assignment()["split"].groupby(
        [text.split()[0] for text in found.examples["text"]]
    )
    assert splits.size().tolist() == [5] * 20
    assert (splits.nunique() == 1).all()


def test_a_test_file_without_tags_is_left_out_and_a_training_file_is_not(ingest):
    bare = conll("{word}")
    assert ingest("text", {"train.conll": conll(), "test.conll": bare}).skipped.keys() == {
        "test.conll"
    }
    with pytest.raises(StageworkError, match=r"train\.conll has no spans"):
        ingest("text", {"train.conll": bare, "test.conll": conll()})


def test_shifted_offsets_stop_the_run(ingest):
    inclusive = [[start, end - 1, kind] for start, end, kind in OFFSETS]
    with pytest.raises(StageworkError, match="100% of its spans cut a word, such as 'Ada Kin'"):
        ingest("text", {"a.jsonl": lines({"text": TEXT, "spans": inclusive})})


def test_conlls_own_names_give_the_splits(ingest):
    files = {
        f"eng.{name}": conll(f"{{word}}{name} {{tag}} O") for name in ("train", "testa", "testb")
    }
    found = ingest("text", files)
    assert found.examples["label"][0] == "loc|per"
    assert {split: ids[0] for split, ids in found.splits().items()} == {
        "train": "eng.train:1",
        "valid": "eng.testa:1",
        "test": "eng.testb:1",
    }
