"""What can be proved about accelerators without one, and tests for when there is one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stagework.core.params import parse_settings
from stagework.engine.averaging import Average
from stagework.engine.devices import choose_device
from stagework.engine.diagnosis import tensors_in
from stagework.engine.step import Stepper
from tests.engine.test_resume import Killed, break_off, kill
from tests.projects import PREPARATION, TASKS, same_weights
from tests.tasks.test_volumes import with_classes

MODELS = [
    (task, model) for task in TASKS for model in parse_settings({"task": task}).sections.recipes
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class OneDevice(TorchDispatchMode):
    """Refuses to mix devices. Reading a meta tensor, a synchronisation, fails by itself."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        devices = {
            tensor.device for tensor in tensors_in([arguments, options or {}]) if tensor.ndim
        }
        assert len(devices) <= 1 or operation is torch.ops.aten.copy_.default, operation
        return operation(*arguments, **options or {})


def suited(project, task, model):
    """With data and objectives that use the model's whole path."""
    if task == "volumes" and model in ("resnet", "poolnet"):
        with_classes(project).run(*PREPARATION)
    if task == "images":
        project.set({"train.objectives": {"xent": 1, "triplet": 1, "contrastive": 1}})
    return project.set({"model": model})


def step_twice(job):
    model, feed = job.new_model(print), job.feed()
    if list(model.parameters()):
        stepper, average = (
            Stepper(job.settings, job.learner, model, job.device, job.team),
            Average(model, job.settings.train),
        )
        for step in range(2):
            stepper.update(stepper.backward(step, feed.parts(step), len(feed.order.at(step))), 0.01)
            average.update()
    batch = job.learner.batch(
        job.chunks["valid"], job.learner.rows(job.chunks["valid"].table)[:2], None
    )
    outputs = model.eval()(batch)
    return list(tensors_in([outputs, job.learner.score(model, outputs, batch)]))


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_every_model_steps_on_the_meta_device(prepared, task, model):
    job = suited(prepared(task), task, model).set({"train.accumulate": 2}).job("meta")
    for chunks in job.chunks.values():
        chunks.resident = True
    if task == "melody":  # meta tensors take an LSTM one step at a time, which is slow
        batch = job.learner.batch
        job.learner.batch = lambda *given: {
            name: v[:, :4] if v.ndim > 1 else v for name, v in batch(*given).items()
        }
    with OneDevice():
        assert all(tensor.is_meta for tensor in step_twice(job))


def test_the_meta_device_catches_both_faults():
    with OneDevice():
        with pytest.raises(AssertionError):
            torch.ones(3, device="meta").index_select(0, torch.arange(2))
        with pytest.raises(RuntimeError):
            torch.ones(3, device="meta").sum().item()


@pytest.mark.filterwarnings("ignore:TF32")
@pytest.mark.parametrize(("task", "model"), MODELS)
def test_every_model_steps_in_mixed_precision(prepared, task, model):
    job = suited(prepared(task), task, model).set({"train.precision": "bf16"}).job()
    with torch.backends.mkldnn.flags(enabled=False):  # its bf16 LSTM needs a recent processor
        assert all(tensor.isfinite().all() for tensor in step_twice(job))


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, expected):
    monkeypatch.delenv("STAGEWORK_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device().type == expected


def test_a_compiled_model_learns_the_same(text, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, inputs):  # the default one would need a C++ compiler
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model: compile(model, backend=backend))
    plain = text.train({"tasks.text.model.dropout": 0, "train.max_steps": 4})
    assert same_weights(text.train({"train.compile": True}), plain, atol=1e-5)
    assert graphs


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_trains_and_resumes_exactly(prepared, monkeypatch, task, precision):
    monkeypatch.setenv("STAGEWORK_DEVICE", "cuda")
    project = prepared(task).set({"train.precision": precision, "train.checkpoint_every_steps": 2})
    unbroken = project.run("train", "evaluate").outputs()
    break_off(project, Stepper, "update", 6, kill, Killed)
    assert project.run("train", "evaluate").outputs() == unbroken


@needs_gpu
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_step_never_waits_for_the_device(prepared, task, resident):
    job = prepared(task).job("cuda:0")
    job.chunks["train"].resident = resident
    model, feed = job.new_model(print), job.feed()
    stepper = Stepper(job.settings, job.learner, model, job.device, job.team)
    try:
        for step in range(3):
            torch.cuda.set_sync_debug_mode("error" if step else "default")
            record = stepper.backward(step, feed.parts(step), len(feed.order.at(step)))
            stepper.update(record, 0.01)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert record.gradient_norms.isfinite().all()


@needs_gpu
def test_the_memory_cap_holds_on_a_gpu(text):
    output = (
        text.with_code()
        .set({"train.gpu_memory": 1e-6})
        .shell("python -m stages train", fails=True, STAGEWORK_DEVICE="cuda")
    )
    assert "ran out of memory" in output
