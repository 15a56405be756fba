"""Found = used + listed, for folders that mix sound input with every kind of fault."""

import json

import numpy as np
import pytest

from stagework.core.errors import StageworkError
from stagework.sources.skips import Skips
from stagework.supervised.text import reader
from tests.music.test_scores import midi
from tests.source_files import nifti, picture, table, zipped

STRAY = {"README.md": "# A", "notes/a.docx": "x", ".hidden": "x", "run.py": "x", "empty": ""}
TUNE = "X:1\nL:1/4\nK:C\n" + "CDEF|GABc|" * 4
DUET = midi("00 903c40 60 803c00", "00 914040 60 814000")


def with_strays(rng, files):
    return files | {name: STRAY[name] for name in STRAY if rng.random() < 0.5}


def packed(rng, files):
    return {"all.zip": zipped(files)} if rng.random() < 0.5 else files


@pytest.mark.parametrize("seed", range(12))
def test_every_row_of_every_table_is_an_example_or_is_listed(ingest, seed):
    rng, files, rows = np.random.default_rng(seed), {}, set()
    for number in range(rng.integers(1, 4)):
        is_json = rng.random() < 0.4
        name, lines = (
            f"d{number}/t.{'jsonl' if is_json else 'csv'}",
            [] if is_json else ["text,label"],
        )
        for n in range(rng.integers(5, 40)):
            text, label = f"text {number} {n}", "ab"[n % 2]
            kind = rng.choice(["sound", "text", "label", "none", "broken"], p=[0.6, *[0.1] * 4])
            text, label = {"text": ("", label), "label": (text, ""), "none": (text, "-")}.get(
                kind, (text, label)
            )
            line = json.dumps({"text": text, "label": label}) if is_json else f"{text},{label}"
            lines.append(line + ",a,b" * (kind == "broken" and n > 0))
            rows.add(f"{name}:{len(lines)}")
        files[name] = "\n".join(lines)
    everything = with_strays(rng, files | {"LICENSE": "x"})
    found = ingest("text", packed(rng, everything), max_bad_share=1)
    assert sorted([*found.ids, *found.skipped]) == sorted(rows | (everything.keys() - files.keys()))
    assert len(found.skipped) == len(found.entries)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("task", "ending", "content", "other"),
    [
        ("images", "png", picture, "heic"),
        ("melody", "abc", lambda n: TUNE, "sib"),
        ("orchestration", "mid", lambda n: DUET, "csv"),
    ],
)
def test_every_file_is_an_example_or_is_listed(ingest, task, ending, content, other, seed):
    rng, files = np.random.default_rng(seed), {}
    for n in range(16):
        kind = rng.choice(["sound", "cut", "other"], p=[0.6, 0.2, 0.2]) if n > 1 else "sound"
        name = f"{'ab'[n % 2]}/file{n}.{other if kind == 'other' else ending}"
        files[name] = content(n)[: 9 if kind == "cut" else None]
    files = with_strays(rng, files)
    found = ingest(task, packed(rng, files), max_bad_share=1)
    assert sorted([*found.examples["file"], *found.skipped]) == sorted(files)


@pytest.mark.parametrize("seed", range(4))
def test_every_scan_and_mask_is_used_or_is_listed(ingest, seed):
    rng, files = np.random.default_rng(seed), {}
    mask = nifti(voxels=np.ones((6, 6, 6), np.uint8))
    for n in range(12):
        kind = rng.choice(["sound", "cut", "alone", "orphan", "nrrd"]) if n > 3 else "sound"
        if kind != "orphan":
            name = f"c{n}.nrrd" if kind == "nrrd" else f"c{n}.nii.gz"
            files[name] = nifti(n)[: 40 if kind == "cut" else None]
        if kind != "alone":
            files[f"c{n}_mask.nii.gz"] = mask
    files = with_strays(rng, files)
    found = ingest("volumes", packed(rng, files), max_bad_share=1)
    masks = [name.replace(".nii", "_mask.nii") for name in found.ids]
    assert sorted([*found.ids, *masks, *found.skipped]) == sorted(files)


def test_a_reader_that_loses_a_row_is_stopped(ingest, monkeypatch):
    examples = reader.Reader._examples
    monkeypatch.setattr(reader.Reader, "_examples", lambda *own: iter(list(examples(*own))[1:]))
    with pytest.raises(StageworkError, match="found 20 rows, but made 19 examples and listed 0"):
        ingest("text", {"a.csv": table()})


def test_a_file_that_a_reader_passes_over_is_listed_for_it():
    skips = Skips()
    skips.used("book.xlsx/train", "a.abc tune 2")
    skips.bad("series", "a slice is missing")
    skips.balance(["book.xlsx", "a.abc", "a.ab", "series/1.dcm", "series2/1.dcm"], 2)
    assert [file for file, _, _ in skips.entries] == ["series", "a.ab", "series2/1.dcm"]


def test_losing_most_rows_stops_the_run_but_an_unlabelled_table_is_no_loss(ingest):
    with pytest.raises(StageworkError, match=r"30 of the 50 inputs.*the label is empty"):
        ingest("text", {"a.csv": table() + table(30, 20, "", "text {n},")})
    found = ingest("text", {"train.csv": table(), "test.csv": table(90, 20, row="text {n},")})
    assert len(found.ids) == 20


def test_an_archives_lost_members_are_named(ingest):
    files = {"all.zip": zipped({"a.csv": table(), "../b.csv": table(start=40)})}
    with pytest.raises(StageworkError, match=r"all.zip/../b.csv: its name leads out"):
        ingest("text", files)
    assert list(ingest("text", files, max_bad_share=1).skipped) == ["all.zip/../b.csv"]


def test_archives_are_opened_within_archives_up_to_a_limit(ingest):
    files = {
        "train.csv.zip": zipped({"train.csv": table()}),
        "test.zip": zipped({"t.csv": table(4, 20)}),
    }
    assert len(ingest("text", {"all.zip": zipped(files)}).splits()["test"]) == 4
    for _ in range(4):
        files = {"all.zip": zipped(files)}
    with pytest.raises(StageworkError, match="deeper than the limit of 4"):
        ingest("text", files)


def test_an_unpacked_archive_goes_after_a_failure(ingest, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    with pytest.raises(StageworkError, match="cannot be told") as failure:
        ingest("text", {"all.zip": zipped({"a.csv": "x,y\n1,2\n"})})
    assert failure.traceback  # which keeps the source alive
    assert not list((tmp_path / "tmp").iterdir())
