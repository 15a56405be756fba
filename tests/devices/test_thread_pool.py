"""Work that runs side by side on the CPU's threads, against the same work on one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stagework.core import paths
from stagework.devices.thread_pool import map_on_threads
from stagework.store.hdf5 import read_table
from stagework.training.step import TrainStep
from tests.encoders import use_encoder
from tests.training.breaking import Killed, break_off, kill, resume


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


def test_the_workers_share_the_threads_and_leave_the_rest_as_it_was(threads):
    threads(4)
    together = threading.Barrier(2, timeout=60)

    def work(piece):
        together.wait()
        return piece, torch.get_num_threads()

    assert list(map_on_threads(work, "abcd", 2)) == [(piece, 2) for piece in "abcd"]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 4


def test_a_workers_error_reaches_the_caller(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError):
        list(map_on_threads(lambda piece: 1 / piece, [1, 0, 2], 2))


@pytest.mark.parametrize("kind", ["sentence", "dinov2"])
def test_embeddings_have_the_same_bits_on_one_thread_and_on_three(
    project, threads, kind, monkeypatch
):
    monkeypatch.setattr("stagework.inputs.text.embedder._BATCH_TOKENS", (64, 64))
    use_encoder(project, kind).run("ingest", "pin")
    found = []
    for count in (1, 3):
        threads(count)
        project.run("embed")
        found.append(read_table(paths.EMBEDDINGS)["embedding"].tobytes())
    assert found[0] == found[1]


def test_no_worker_is_left_waiting_if_another_cannot_start(threads, monkeypatch):
    start, started = threading.Thread.start, []

    def only_one(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    threads(5)
    monkeypatch.setattr(threading.Thread, "start", only_one)
    with pytest.raises(RuntimeError, match="can't start"):
        map_on_threads(str, "ab", 5)
    started[0].join(60)
    assert not started[0].is_alive()


def test_a_run_in_halves_resumes_to_the_same_bytes(prepared, threads):
    threads(2)
    project = prepared("melody").set({"epochs": 2, "train.checkpoint_every_steps": 2})
    whole = project.run("train").outputs()
    break_off(project, TrainStep, "update", 3, kill, Killed)
    assert resume(project, step=2).outputs() == whole
