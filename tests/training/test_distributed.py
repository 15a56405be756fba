"""Several processes under torchrun, on the CPU."""

import os
import signal
import socket

import psutil
import pytest
import torch

from stagework.training.distributed.process_group import data_parallel
from tests.projects import same_weights, wait_until
from tests.training.breaking import resume

pytestmark = pytest.mark.slow

TRAIN = "python -m stages train"
EXACT = {"train.optimiser": "sgd", "lr": 0.05, "train.early_stopping": "none"}


@pytest.fixture
def melody(prepared):
    """Its 30 tunes are ragged, and the last batch of each epoch has a single one."""
    return (
        prepared("melody")
        .with_code()
        .set({**EXACT, "batch_size": 29, "tasks.melody.model.dropout": 0})
    )


@pytest.fixture
def long_text(text):
    return text.with_code().set({**EXACT, "epochs": 25, "train.checkpoint_every_steps": 5})


def test_two_processes_match_one_inside_dvc(melody):
    alone = melody.train()
    output = melody.under_dvc().shell("dvc repro -s library train", STAGEWORK_PROCESSES="2")
    assert "processes: 2" in output
    assert same_weights(melody.weights("last"), alone, atol=1e-6)


def test_two_nodes_match_one_process_and_count_each_example_once(text):
    # Validation has three uneven batches of the 600 sampled examples, and one of 90.
    settings = {
        "tasks.text.model.dropout": 0,
        "train.validate_train_sample": 600,
        "train.accumulate": 2,
    }
    alone = text.with_code().train({**EXACT, **settings})
    curves = text.curves()
    text.clear_outputs("train")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {
        "PET_NNODES": "2",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": next(iter(psutil.net_if_addrs())),
    }
    text.run("library")
    second = text.start(TRAIN, PET_NODE_RANK="1", **shared)
    wait_until(lambda: "libtorch" in str(psutil.Process(second.pid).memory_maps()))
    text.run("library")  # as DVC does on the first node
    assert "processes: 2" in text.shell(TRAIN, PET_NODE_RANK="0", **shared)
    assert second.wait(60) == 0
    assert same_weights(text.weights("last"), alone, atol=1e-5)
    assert text.curves().to_numpy() == pytest.approx(curves.to_numpy(), rel=1e-3)


def test_two_processes_share_the_scans_and_choose_the_same_postprocessing(prepared):
    project = prepared("volumes").with_code()
    project.set({**EXACT, "tasks.volumes.model.norm": "group", "tasks.volumes.model.dropout": 0})
    project.set({"train.max_steps": 6, "train.validate_train_sample": 3}).run("train")
    alone, curves = project.card()["calibration"], project.curves()
    project.clear_outputs("train")
    project.shell(TRAIN, STAGEWORK_PROCESSES="2")
    found = project.card()["calibration"]
    assert found["validation_dice"] == pytest.approx(alone["validation_dice"], abs=1e-3)
    assert project.curves().to_numpy() == pytest.approx(curves.to_numpy(), abs=1e-3)


def test_word_vectors_are_not_sent_at_each_step(text):
    model = text.context().new_model()
    model.norm = torch.nn.BatchNorm1d(2)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        sent = set(data_parallel(model).named_module_buffers)
    finally:
        torch.distributed.destroy_process_group()
    assert any(name.endswith("words.vectors") for name, _ in model.named_buffers())
    assert sent == {name for name, _ in model.norm.named_buffers("norm")}


def test_a_wrong_network_interface_is_explained(long_text):
    output = long_text.shell(TRAIN, fails=True, STAGEWORK_PROCESSES="2", GLOO_SOCKET_IFNAME="none0")
    assert output.count("Set GLOO_SOCKET_IFNAME") == 1


def test_a_dead_process_ends_the_job_and_another_count_resumes_it(long_text):
    alone = long_text.train({"tasks.text.model.dropout": 0, "lr": 0.005})
    launcher = long_text.start(TRAIN, STAGEWORK_PROCESSES="2")
    wait_until(long_text.checkpoints)
    workers = psutil.Process(launcher.pid).children()
    next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
    output = launcher.communicate(timeout=90)[0]
    assert launcher.returncode
    assert "stagework error" in output
    assert "Traceback" not in output
    assert not any(worker.is_running() for worker in workers)
    assert same_weights(resume(long_text).weights("last"), alone, atol=1e-3)


def test_two_processes_pause_together_and_resume_exactly(long_text):
    long_text.shell(TRAIN, STAGEWORK_PROCESSES="2")
    unbroken = long_text.outputs()
    long_text.clear_outputs("train")
    launcher = long_text.start(TRAIN, STAGEWORK_PROCESSES="2")
    wait_until(long_text.checkpoints)
    os.killpg(launcher.pid, signal.SIGINT)
    output = launcher.communicate(timeout=90)[0]
    assert launcher.returncode == 75, output
    assert "Training is saved at step" in output
    assert "Resuming" in long_text.shell(TRAIN, STAGEWORK_PROCESSES="2")
    assert long_text.outputs() == unbroken


def test_two_processes_report_a_non_finite_loss_once(long_text):
    output = long_text.set({"lr": 1e30}).shell(TRAIN, fails=True, STAGEWORK_PROCESSES="2")
    assert output.count("is not finite at step") == 1
    assert len(list(long_text.root.glob(".stagework/runs/*/failure/batch.safetensors"))) == 1
