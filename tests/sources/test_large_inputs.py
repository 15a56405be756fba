"""The readers' ways with large inputs give what the plain ways give."""

import os
import random
import signal

import numpy as np
import pytest

from stagework.core.errors import StageworkError
from stagework.inputs.text import vectors as kept_vectors
from stagework.inputs.text import vocabulary
from stagework.inputs.text.vectors import read_vectors
from stagework.inputs.text.vocabulary import tokenise
from stagework.music.melody.reader import variant_pairs
from stagework.sources import arrays as stacks
from stagework.sources.arrays import labelled_arrays
from stagework.sources.files import open_source
from stagework.sources.parallel import read_ahead


def vector_lines(count):
    values = np.random.default_rng(0).normal(0, 1, (count, 40)) * np.logspace(-7, 1, 40)
    return [f'w"{n} ' + " ".join(f"{v:.5g}" for v in row) for n, row in enumerate(values)]


@pytest.mark.parametrize("ending", ["\n", " \r\n"])
def test_vectors_parsed_in_blocks_equal_gensims(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(kept_vectors, "_PARSED_TOGETHER", 200)
    (path := tmp_path / "v.txt").write_bytes(ending.join(["600 40", *vector_lines(600)]).encode())
    expected = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(path)
    monkeypatch.setattr(kept_vectors, "_values", None)  # the way for single lines
    words, vectors = read_vectors(path, (), 600)
    assert words == expected.index_to_key
    assert np.array_equal(vectors, expected.vectors)


@pytest.mark.parametrize("bad", ["nan", "1e99", "0,5", "NA", '"1"'])
def test_a_bad_number_in_a_block_is_placed(tmp_path, monkeypatch, bad):
    monkeypatch.setattr(kept_vectors, "_PARSED_TOGETHER", 200)
    lines = vector_lines(600)
    lines[299] = f"{lines[299].rsplit(' ', 1)[0]} {bad}"
    (path := tmp_path / "v.txt").write_text("\n".join(lines))
    with pytest.raises(StageworkError, match="line 300:"):
        read_vectors(path, (), 600)


def test_stretches_give_the_tokens_of_the_whole_text(monkeypatch):
    monkeypatch.setattr(vocabulary, "STRETCHES_KEPT", 50)
    rng = random.Random(0)
    pieces = [*"aZ9.,:'’_- \t\u00a0é\u0301語ก😀\u200d\x00\x1c\u00ad", " ", "n't", "'s", "do"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(3000)]
    tokens = [tokenise(text) or [""] for text in texts]
    words = sorted({word for some in tokens for word in some})
    encoded = vocabulary.Vocabulary(words).encode(texts)
    assert [[words[row] for row in rows] for rows in encoded] == tokens


def test_a_table_read_by_a_second_process_is_the_same(project, monkeypatch):
    rows = [f"text {number},{'ab-'[number % 3]}" for number in range(700)]
    project.write("data/raw/t.csv", "\n".join(["text,label", *rows, "too,many,cells"]))
    plain = project.set({"task": "text", "data": "data/raw/t.csv"}).run("ingest").outputs(["data"])
    monkeypatch.setattr("stagework.sources.labels.tables._LARGE_BYTES", 0)
    assert project.run("ingest").outputs(["data"]) == plain
    project.write("data/raw/t.csv", "\n".join(["words,kind", *rows]))
    with pytest.raises(StageworkError, match="Found: 'words', 'kind'"):
        project.run("ingest")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["orchestration", "melody", "images", "volumes"])
def test_a_system_that_must_not_fork_reads_the_same(project, monkeypatch, task):
    forked = project.set({"task": task, "data": "toy"}).run("ingest").outputs(["data"])
    monkeypatch.setattr("stagework.sources.parallel._CAN_FORK", False)
    monkeypatch.delattr(os, "fork")
    assert project.run("ingest").outputs(["data"]) == forked
    assert list(read_ahead(iter(range(450)))) == list(range(450))


def test_reading_ahead_passes_on_what_came_before_a_failure():
    def items(end):
        yield from range(450)
        end()

    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(read_ahead(items(lambda: 1 / 0)))
    assert got == list(range(450))
    with pytest.raises(StageworkError, match="was killed"):
        list(read_ahead(items(lambda: os.kill(os.getpid(), signal.SIGKILL))))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "order"), [("u1", "C"), (">f4", "C"), ("i2", "F")])
def test_arrays_read_in_blocks_equal_numpys(tmp_path, monkeypatch, save, dtype, order):
    monkeypatch.setattr(stacks, "_BLOCK_BYTES", 100)
    values = np.random.default_rng(0).integers(0, 200, (23, 4, 5)).astype(dtype, order)
    save(tmp_path / "set.npz", x=values, y=np.arange(23) % 11)
    ((_, stack, labels),) = labelled_arrays(open_source(tmp_path / "set.npz"))
    blocks = list(stack.blocks())
    assert (len(blocks) > 1) == (order == "C")
    assert np.array_equal(np.concatenate(blocks), values)
    assert labels == [str(number % 11) for number in range(23)]


def test_a_gap_in_a_late_block_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(stacks, "_BLOCK_BYTES", 100)
    np.savez(tmp_path / "set.npz", x=np.append(np.ones(99), np.nan).reshape(25, 2, 2))
    ((_, stack, _),) = labelled_arrays(open_source(tmp_path / "set.npz"), labelled=False)
    with pytest.raises(StageworkError, match=r"set\.npz cannot be read: not all values of row 24"):
        list(stack.blocks())


def test_variants_are_the_melodies_that_share_a_fifth_of_their_figures():
    rng = np.random.default_rng(0)
    phrases = [np.cumsum(rng.choice([1, 2, 5], 14)) % 36 + 2 for _ in range(25)]
    melodies = [np.concatenate([phrases[n] for n in rng.integers(0, 25, 3)]) for _ in range(40)]
    figures = []
    for events in melodies:
        steps = [step for step in np.diff(events) % 12 if step]
        figures.append({tuple(steps[start : start + 9]) for start in range(len(steps) - 8)})
    expected = [
        (first, second)
        for second, own in enumerate(figures)
        for first, other in enumerate(figures[:second])
        if len(own & other) >= 0.2 * min(len(own), len(other))
    ]
    assert 0 < len(expected) < 400
    assert list(variant_pairs(melodies)) == expected
    assert list(variant_pairs([np.array([5]), np.array([9, 0]), np.array([5, 7])])) == [(0, 1)]
