"""Embeddings are cached by content."""

import shutil
from pathlib import Path

import pytest

from stagework.inputs.image.embedder import ImageEmbedder
from stagework.inputs.text.embedder import TextEmbedder
from tests.encoders import reviews, use_encoder

EMBED = ("ingest", "pin", "embed")
CACHE = Path(".stagework/embed")


@pytest.fixture
def embedded(monkeypatch):
    """The number of rows in each block that an encoder has run on."""
    counts = []
    for embedder in (TextEmbedder, ImageEmbedder):

        def counted(self, block, progress, embed=embedder.embed):
            counts.append(len(block))
            return embed(self, block, progress)

        monkeypatch.setattr(embedder, "embed", counted)
    return counts


@pytest.mark.parametrize("kind", ["dense", "roberta", "vit", "resnet"])
def test_only_new_rows_are_embedded_and_the_bytes_are_those_of_a_fresh_run(project, kind, embedded):
    use_encoder(project, kind)
    if kind in ("vit", "resnet"):
        photo = sorted(Path("data/raw/photos").rglob("*.*"))[4]
        content = photo.read_bytes()
        photo.unlink()
        project.run(*EMBED)
        photo.write_bytes(content)
    else:
        header, *rows = f"{reviews()}{'odd ' * 70},bad".splitlines()
        project.write("data/raw/reviews.csv", "\n".join([header, *rows]))
        project.run(*EMBED)
        rows.insert(3, "The soup was odd and very odd,bad")
        project.write("data/raw/reviews.csv", "\n".join([header, *rows]))
    embedded.clear()
    grown = project.run(*EMBED).outputs(["data/embedded"])
    assert embedded == [1]
    shutil.rmtree(CACHE)
    assert project.run("embed").outputs(["data/embedded"]) == grown
    assert embedded[1] > 20


def test_a_damaged_block_is_embedded_again(project):
    whole = use_encoder(project, "bert").run(*EMBED).outputs(["data/embedded"])
    (block,) = CACHE.rglob("*.safetensors")
    block.write_bytes(block.read_bytes()[:-9] + bytes(9))
    assert project.run("embed").outputs(["data/embedded"]) == whole


def test_unused_blocks_and_old_folders_are_deleted(project, embedded):
    use_encoder(project, "bert").run(*EMBED)
    project.write("data/raw/reviews.csv", "text,label\nodd,a\nvery odd,b\n")
    project.run(*EMBED)
    assert len(list(CACHE.rglob("*.safetensors"))) == 1
    for limit in (20, 21, 22, 20):
        project.set({"tasks.text.chunk.max_tokens": limit}).run("pin", "embed")
    assert embedded[1:] == [2] * 4
    assert len(list(CACHE.rglob("*.safetensors"))) == 3
