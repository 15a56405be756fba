import gzip
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

from stagework.core.errors import StageworkError
from stagework.inputs.text.hub_vectors import read_token_table
from stagework.inputs.text.vectors import read_vectors
from stagework.inputs.text.vocabulary import tokenise


@pytest.mark.parametrize("packing", ["plain", "gz", "zip"])
@pytest.mark.parametrize(
    "layout", [{"write_header": False}, {}, {"binary": True}], ids=["glove", "text", "binary"]
)
def test_what_gensim_writes_reads_the_same(tmp_path, layout, packing):
    words = [f"wörd{number}" for number in range(3000)]
    written = pytest.importorskip("gensim.models").KeyedVectors(100)
    written.add_vectors(words, np.random.default_rng(0).normal(size=(3000, 100)))
    path = tmp_path / "vectors"
    written.save_word2vec_format(str(path), **layout)
    content = path.read_bytes()
    if packing == "gz":
        path.write_bytes(gzip.compress(content, 1))
    elif packing == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("inner/v.txt", content)
            archive.writestr("README", "notes")

    found, vectors = read_vectors(path, {"wörd2999", "wörd7", "absent"}, commonest=2)
    assert found == ["wörd0", "wörd1", "wörd7", "wörd2999"]
    assert np.array_equal(vectors, written[found])


@pytest.mark.parametrize("header", [b"", b"\xef\xbb\xbf", b"12 2\r\n"])
def test_real_files_oddities_load(tmp_path, header):
    tokens = [
        b"the",
        b". . .",
        "a\u00a0b".encode(),
        b" ",
        "\u00a0".encode(),
        b"nan",
        b"null",
        b"caf\xe9",
        b"route 66",
        b"1.5",
        b'"',
        b"the",
    ]
    lines = [token + b" %d.0 0e0 \r\n" % number for number, token in enumerate(tokens)]
    (tmp_path / "v").write_bytes(header + b"".join(lines) + b"\r\n")
    words, vectors = read_vectors(tmp_path / "v", set(), commonest=99)
    assert words == [
        "the",
        ". . .",
        "a\u00a0b",
        " ",
        "\u00a0",
        "nan",
        "null",
        "caf\ufffd",
        "route 66",
        "1.5",
        '"',
    ]
    assert vectors.tolist() == [[number, 0] for number in range(11)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a 1.0 2.0\nb 1.0 2.0\nunwanted 1.0", "line 3: it has 1 numbers"),
        (b"a 1.0 2.0\nunwanted 1.0 2.0 3.0\nc 1.0 2.0\n", "line 2: it has 3 numbers"),
        (b"z 1.0\nb 1.0 2.0\nc 1.0 2.0\n", "line 1"),
        (b"b 1.0 2.0\nc 1.0 2.0\na 1.0 x\n", "line 3: could not convert"),
        (b"b 1.0 2.0\na nan 2.0\n", "line 2: a value is not finite"),
        (b"3 2\na 1.0 2.0\nb 1.0 2.0\n", "line 3: the file is cut off"),
        (b"2 2\na " + bytes(8) + b"\nb " + bytes(5), "entry 1: the file is cut off"),
        (gzip.compress(b"a 1.0 2.0\n" * 50, mtime=0)[:-10], "cut off or damaged"),
        (gzip.compress(b"a 1.0 2.0\n", mtime=0)[:-8] + bytes(8), "cut off or damaged"),
        (b"", "holds no word vectors"),
        (b"<html>Not found</html>", "holds no word vectors"),
    ],
)
def test_a_broken_file_is_named_by_line(tmp_path, content, expected):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(StageworkError, match=expected):
        read_vectors(tmp_path / "v", {"a"})


def test_a_zip_of_several_needs_a_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("50d.txt", "a 1 2\n")
        archive.writestr("300d.txt", "a 3 4 5\n")
    assert read_vectors(tmp_path / "v.zip", {"a"}, member="300d.txt")[1].tolist() == [[3, 4, 5]]
    with pytest.raises(StageworkError, match=r"holds 50d\.txt, 300d\.txt"):
        read_vectors(tmp_path / "v.zip", {"a"})


def test_a_token_table_in_bfloat16(tmp_path):
    table = torch.randn(5, 3, generator=torch.Generator().manual_seed(0)).bfloat16()
    safetensors.torch.save_file(
        {"a.bias": torch.ones(2), "model.embed_tokens.weight": table}, tmp_path / "m"
    )
    assert np.array_equal(read_token_table(tmp_path / "m"), table.float())


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("The dog's owner doesn't pay $1,000.50!", "The dog 's owner does n't pay $ 1,000.50 !"),
        ("The dog’s well-fed cafe\u0301", "The dog 's well - fed café"),
        ("我喜欢iPhone手机。", "我 喜 欢 iPhone 手 机 。"),
        ("हिन्दी भाषा, مرحبا بالعالم", "हिन्दी भाषा , مرحبا بالعالم"),
        ("น้ำดี", "น้ำ ดี"),
        ("Привет 👍🏽👩‍🔬", "Привет 👍🏽 👩‍🔬"),
    ],
)
def test_any_script_is_tokenised(text, tokens):
    assert tokenise(text) == tokens.split()


def test_the_fast_path_for_ascii_agrees_with_the_general_one():
    rng = np.random.default_rng(0)
    for _ in range(300):
        text = "".join(rng.choice([*"aN1 .,'_-\t\x01", "n't", "'s"], 12))
        assert tokenise(text) == tokenise(text + " é")[:-1]
