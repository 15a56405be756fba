"""Damage, values that are not finite, odd text and huge input never pass as a success."""

import gzip
import json
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import stagework
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.finite import blame_input
from stagework.serving.weights import write_weights
from stagework.store.columns import Table, gather
from stagework.store.hdf5 import read_table, write_table
from stagework.supervised.text.learner import Learner
from tests.projects import SMALL, STAGES
from tests.source_files import table

BEST = Path("models/current/best")


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 0x10
    path.write_bytes(content)


def test_a_table_with_any_byte_changed_is_refused_and_others_can_still_read_it(tmp_path):
    sound = Table({"x": np.arange(500.0), "text": ["a"] * 500})
    write_table(tmp_path / "a.h5", sound)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["x"][499] == 499
    content = (tmp_path / "a.h5").read_bytes()
    for place in np.random.default_rng(0).integers(0, len(content) - 20, 40):
        (path := tmp_path / f"{place}.h5").write_bytes(content)
        flip(path, place)
        with pytest.raises(StageworkError, match="is damaged"):
            read_table(path)
    for size in (0, 100, len(content) - 21):
        (path := tmp_path / f"cut{size}.h5").write_bytes(content[:size])
        with pytest.raises(StageworkError, match="is damaged"):
            read_table(path)


@pytest.mark.parametrize("name", ["weights.safetensors", "normaliser.safetensors"])
def test_a_model_with_a_changed_byte_is_refused(text, name):
    text.train({"epochs": 1})
    flip(BEST / name, -1)
    with pytest.raises(StageworkError, match=f"{name} is missing or damaged"):
        stagework.load(BEST)


def test_a_model_without_checksums_is_refused_for_nan_weights(text):
    weights, card = text.train({"epochs": 1}, "best"), text.card()
    name = next(name for name in weights if weights[name].ndim == 2)
    weights[name][0, 0] = torch.nan
    write_weights(BEST / "weights.safetensors", weights)
    del card["files_sha256"]
    (BEST / "card.json").write_text(json.dumps(card))
    with pytest.raises(StageworkError, match=f"weight {name} is not finite"):
        stagework.load(BEST)


@pytest.mark.parametrize("fault", ["outputs", "weight"])
def test_nan_that_no_loss_shows_fails_the_run(text, monkeypatch, fault):
    build = Learner.build

    def broken(self, name):
        model = build(self, name)
        if fault == "weight":
            model.register_buffer("unused", torch.tensor(torch.nan))
        else:
            model.register_forward_hook(
                lambda module, _, out: out if module.training else out * torch.nan
            )
        return model

    monkeypatch.setattr(Learner, "build", broken)
    with pytest.raises(StageworkError, match=rf"{fault}.* not finite"):
        text.train({"model": "bag"})


def test_the_example_that_spoilt_a_mean_is_the_one_blamed():
    values = np.ones((5, 2))
    values[3, 1] = np.inf
    chunks = Chunks(Table({"example": np.arange(5), "x": values * np.nan}), torch.device("cpu"))
    chunks.examples = Table({"id": [f"a.csv:{n}" for n in range(5)], "area": list(values)})
    assert "'area' of the example a.csv:3" in blame_input(chunks, np.array([0, 1]))
    assert blame_input(Chunks(Table({"x": values}), torch.device("cpu")), np.arange(3)) is None


@pytest.mark.parametrize("row", [-1, 1 << 20])
def test_a_row_outside_a_mapped_array_is_refused(tmp_path, row):
    write_table(tmp_path / "a.h5", Table({"x": np.arange(1 << 20)}))
    with pytest.raises(IndexError, match="not all among"):
        gather(read_table(tmp_path / "a.h5")["x"], np.array([0, row]), 1 << 10)


def test_control_characters_and_huge_cells_reach_no_output_raw(ingest, project, capsys):
    rows = table(60, header="text,label,\x1b[2Jx", row="t\x07 {n},\x1b[31m{label}\x9b\u202e,1")
    huge = f"text,label\n{'word ' * 1_000_000},\x1b[31m{{}}\x9b\u202e\n"
    ingest("text", {"train\x1b.csv": rows, "test.csv": huge.format("a") + huge.format("b")[11:]})
    project.set({**SMALL["text"], "tasks.text.normalise.vectors": "none"}).run(*STAGES[1:])
    outputs = project.outputs(["reports", "data/ingested", "data/split"])
    texts = [data.decode() for name, data in outputs.items() if name.endswith((".csv", ".html"))]
    for shown in [
        *texts,
        capsys.readouterr().out,
        *project.metrics(),
        *project.metrics("validation"),
    ]:
        assert not re.search("[\x07\x1b\x9b\u202e]", shown)
    assert max(len(data) for name, data in outputs.items() if name.startswith("reports")) < 1e6
    assert "How the data was read" in outputs["reports/report.html"].decode()


def write_bomb(file):
    file.write(b"text,label\n")
    for _ in range(600):
        file.write(b"a" * 1_000_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("a.zip", {}, "would unpack to more than the limit"),
        ("a.csv.gz", {}, "would unpack to more than the limit"),
        ("cell.csv", {}, "above the limit of 10,000,000 characters"),
        ("classes.csv", {}, "the limit is 25,000"),
        ("cell.csv", {"tasks.text.model.hidden": 10**6}, "less than or equal to 16384"),
        ("a/b.pgm", {"task": "images"}, "pixels, above the limit"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(
    project, name, settings, message
):
    path = project.write(f"data/raw/mine/{name}", b"P5 60000 60000 255\n")
    if name == "a.zip":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open("a.csv", "w") as file,
        ):
            write_bomb(file)
    elif name == "a.csv.gz":
        with gzip.open(path, "wb", 6) as file:
            write_bomb(file)
    elif name == "cell.csv":
        path.write_text(f"text,label\n{'a' * 11_000_000},b\n")
    elif name == "classes.csv":
        path.write_text(table(40_000, row="t {n},id{n}"))
    chosen = {"task": "text", "data": "data/raw/mine", "tasks.text.normalise.vectors": "none"}
    project.with_code().set(chosen | settings)
    stages = " && ".join(f"python -m stages {name}" for name in ("ingest", "split", "normalise"))
    # Limits on each process's data in kB, and on its processor time in seconds.
    assert message in project.shell(f"ulimit -d 1000000 -t 30 && {stages}", fails=True)
