"""Chunks that are larger than STAGEWORK_DATA_MEMORY."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.setup import data_memory
from stagework.store import columns as mapping
from stagework.store.columns import Ragged, Table
from stagework.store.hdf5 import read_table, write_table
from stagework.training.step import TrainStep
from tests.projects import TASKS
from tests.training.breaking import Killed, break_off, kill, resume

CPU = torch.device("cpu")


def resident_bytes(path):
    entry = Path("/proc/self/smaps").read_text().split(f"{path}\n")[1]
    return 1024 * int(re.search(r"^Rss: +(\d+)", entry, re.MULTILINE)[1])


@pytest.fixture
def large(tmp_path):
    """64 MB in a file, and the same in memory."""
    values = np.random.default_rng(0).integers(0, 2**31, (16_384, 512), np.int32)
    table = Table({"plain": values, "ragged": Ragged.from_lengths(values.ravel(), [512] * 16_384)})
    write_table(tmp_path / "large.h5", table)
    return tmp_path / "large.h5", table


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("budget", "streams"), [("16M", True), ("1G", False)])
def test_batches_keep_to_the_budget_at_every_moment(large, monkeypatch, budget, streams):
    (path, table), rng = large, np.random.default_rng(1)
    monkeypatch.setenv("STAGEWORK_DATA_MEMORY", budget)
    chunks, seen, release = Chunks(read_table(path), CPU), [], mapping.release
    monkeypatch.setattr(
        mapping, "release", lambda array: (seen.append(resident_bytes(path)), release(array))
    )
    for shape in [(2000,), (50, 4), (1,), (0,)]:
        rows = rng.integers(-len(table), len(table), shape)
        assert np.array_equal(chunks.take("plain", rows), table["plain"][rows])
        assert np.array_equal(chunks.take("ragged", rows * 500), table["ragged"].values[rows * 500])
        seen.append(resident_bytes(path))
    assert (max(seen) <= 8 << 20) == streams


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_pass_over_a_table_holds_little_of_it(large):
    path, table = large
    mapped, most = read_table(path), 0
    for rows, block in mapped.blocks(np.arange(len(mapped))):
        assert np.array_equal(block["ragged"].values, table["plain"][rows].ravel())
        most = max(most, resident_bytes(path))
    for number, row in enumerate(mapped["ragged"]):
        assert np.array_equal(row, table["plain"][number])
        most = max(most, resident_bytes(path) if number % 1000 == 999 else 0)
    assert 0 < most <= 8 << 20


def test_a_users_own_mapping_keeps_its_unsaved_changes(tmp_path):
    np.save(tmp_path / "values.npy", np.zeros(5000))
    values = np.load(tmp_path / "values.npy", mmap_mode="c")
    values += 1
    Table({"values": values}).release()
    assert values.all()


@pytest.mark.parametrize("task", TASKS)
def test_a_streamed_and_resumed_run_equals_one_in_memory(prepared, monkeypatch, task):
    project = prepared(task).set({"epochs": 2, "train.checkpoint_every_steps": 1})
    project.set({"tasks.volumes.model.width": 8})  # so that Winograd's tiles are resumed too
    in_memory, requests, request = project.run("train").outputs(), [], mapping._request
    monkeypatch.setattr("stagework.devices.chunks.data_memory", lambda device: 400)
    monkeypatch.setattr(mapping, "_request", lambda *given: requests.append(request(*given)))
    break_off(project, TrainStep, "update", 4, kill, Killed)
    assert resume(project, step=3).outputs() == in_memory
    assert requests or task == "volumes"  # whose patches are cut from the file itself


@pytest.mark.parametrize(
    ("given", "nbytes"), [("16M", 2**24), (" 1.5 GB", 3 * 2**29), ("2tib", 2**41), ("", 2**27)]
)
def test_budgets_are_read_as_people_write_them(monkeypatch, given, nbytes):
    monkeypatch.setenv("STAGEWORK_DATA_MEMORY", given)
    assert data_memory(CPU) == nbytes


@pytest.mark.parametrize("given", ["500", "lots", "1M", "-2G"])
def test_a_bad_budget_is_explained(monkeypatch, given):
    monkeypatch.setenv("STAGEWORK_DATA_MEMORY", given)
    with pytest.raises(StageworkError, match=f"STAGEWORK_DATA_MEMORY is '{given}'"):
        data_memory(CPU)
