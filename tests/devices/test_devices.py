"""What can be proved about accelerators without one, and tests for when there is one."""

import re

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stagework.config.encoder import ENCODER_MODELS
from stagework.config.settings import parse_settings
from stagework.devices import setup as devices
from stagework.devices.chunks import Chunks
from stagework.devices.finite import tensors_in
from stagework.devices.precision import attention_kernels, spare_from_autocast
from stagework.devices.setup import choose_device
from stagework.store.columns import Table
from stagework.task import Additions
from stagework.training.hooks.averaging import WeightAveraging
from stagework.training.step import TrainStep
from tests.encoders import use_encoder
from tests.projects import PREPARATION, STAGES, TASKS, same_weights
from tests.supervised.test_volumes import with_classes
from tests.toys import OF_POSITIONS, TOY_MODELS, use_toy
from tests.training.breaking import Killed, break_off, kill, resume

MODELS = [
    (task, model)
    for task in TASKS
    for model in parse_settings({"task": task}).sections.recipes
    if model != "linear"  # which takes no steps
    and (task, model) not in OF_POSITIONS
]
UNPADDED = ("probe", "majority", "counts", "ngram")
# From the list in the documentation of `torch.use_deterministic_algorithms`.
UNREPEATABLE = "(linear.d|bicubic|adaptive|avg_pool3d|reflection|grid_sampler).*backward"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class OneDevice(TorchDispatchMode):
    """Refuses to mix devices, and what CUDA cannot repeat. Reading a meta tensor fails itself."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        devices = {
            tensor.device for tensor in tensors_in([arguments, options or {}]) if tensor.ndim
        }
        assert len(devices) <= 1 or operation is torch.ops.aten.copy_.default, operation
        assert not re.search(UNREPEATABLE, str(operation)), operation
        assert "nll_loss2d_forward" not in str(operation) or not arguments[3]  # its reduction
        assert "cumsum" not in str(operation) or not arguments[0].is_floating_point()
        return operation(*arguments, **options or {})


def suited(project, task, model):
    """With data and objectives that use the model's whole path."""
    if task == "volumes" and model in ("resnet", "poolnet"):
        with_classes(project).run(*PREPARATION)
    if model in ENCODER_MODELS:
        kind = "sentence" if task == "text" else "resnet" if model == "lora" else "dinov2"
        resized = {"tasks.images.normalise.size": 24}  # so that positions are interpolated
        use_encoder(project, kind, pairs=True, model=model, **resized).run(*PREPARATION)
    if task == "images":
        project.set({"train.objectives": {"xent": 1, "triplet": 1, "contrastive": 1}})
    return project.set({"model": model})


def step_twice(context, model):
    loader = context.loader()
    if list(model.parameters()):
        train_step, average = (
            TrainStep(context.settings, context.learner, model, context.device, context.group),
            WeightAveraging(model, context.settings.train),
        )
        for step in range(2):
            train_step.update(
                train_step.backward(step, loader.micro_batches(step), loader.batch_size(step))
            )
            average.update()
    batch = context.learner.batch(
        context.chunks["valid"], context.learner.rows(context.chunks["valid"].table)[:2], None
    )
    outputs = model.eval()(batch)
    return list(tensors_in([outputs, context.learner.score(model, outputs, batch)]))


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_every_model_steps_on_the_meta_device(prepared, task, model):
    context = suited(prepared(task), task, model).set({"train.accumulate": 2}).context("meta")
    for chunks in context.chunks.values():
        chunks.resident = True
    if task == "melody":  # meta tensors take an LSTM one step at a time, which is slow
        batch = context.learner.batch
        context.learner.batch = lambda *given: {
            name: v[:, :4] if v.ndim > 1 else v for name, v in batch(*given).items()
        }
    built = context.new_model()  # a probe is fitted on the host
    with OneDevice():
        assert all(tensor.is_meta for tensor in step_twice(context, built))


@pytest.mark.parametrize(("kind", "encoder", "model"), TOY_MODELS)
def test_the_other_tasks_step_on_the_meta_device(project, monkeypatch, kind, encoder, model):
    context = use_toy(project, kind, encoder, model).run(*PREPARATION).context("meta")
    built = context.new_model()
    # As on a GPU, where torch then resizes by indexing.
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with OneDevice():
        assert all(tensor.is_meta for tensor in step_twice(context, built))


def test_the_meta_device_catches_each_fault():
    with OneDevice():
        with pytest.raises(AssertionError):
            torch.ones(3, device="meta").index_select(0, torch.arange(2))
        with pytest.raises(RuntimeError):
            torch.ones(3, device="meta").sum().item()
        with pytest.raises(AssertionError):
            grid = torch.ones(1, 1, 3, 3, device="meta", requires_grad=True)
            torch.nn.functional.interpolate(grid, 5, mode="bicubic").sum().backward()


@pytest.mark.parametrize("is_deterministic", [True, False])
def test_a_deterministic_gpu_run_has_no_fused_attention(monkeypatch, is_deterministic):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    flags = torch.backends.cuda
    with attention_kernels(torch.device("cuda"), "bf16"):
        fused = {
            flags.flash_sdp_enabled(),
            flags.mem_efficient_sdp_enabled(),
            flags.cudnn_sdp_enabled(),
        }
    assert fused == {not is_deterministic}


def test_windows_that_are_computed_again_train_in_bf16(project, monkeypatch):
    monkeypatch.setattr("stagework.inputs.text.encoder._MOST_TOKENS", 16)
    settings = {"tasks.text.chunk.max_tokens": 6, "train.precision": "bf16"}
    context = (
        use_encoder(project, "sentence", model="finetune", **settings).run(*PREPARATION).context()
    )
    assert context.learner.encoder["windows"] > 1
    assert all(tensor.isfinite().all() for tensor in step_twice(context, context.new_model()))


def test_a_resident_split_takes_negative_indices_as_the_host_does():
    table, index = Table({"value": np.arange(5.0)}), np.array([[-1, 0], [2, -5]])
    chunks = Chunks(table, torch.device("cpu"), resident=True)
    assert chunks.take("value", index).tolist() == [[4, 0], [2, 0]]


@pytest.mark.filterwarnings("ignore:TF32")
@pytest.mark.parametrize(("task", "model"), MODELS)
def test_every_model_steps_in_mixed_precision(prepared, task, model):
    context = suited(prepared(task), task, model).set({"train.precision": "bf16"}).context()
    with torch.backends.mkldnn.flags(enabled=False):  # its bf16 LSTM needs a recent processor
        assert all(tensor.isfinite().all() for tensor in step_twice(context, context.new_model()))


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, expected):
    monkeypatch.delenv("STAGEWORK_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "_usable", lambda gpu, may_use_cpu: gpu)
    assert choose_device().type == expected


@pytest.mark.parametrize(
    ("task", "model"),
    [own for own in MODELS if own[0] in ("text", "melody") and own[1] not in UNPADDED],
)
def test_an_accelerators_padded_batches_give_the_same_gradients(prepared, task, model):
    project = suited(prepared(task), task, model).set({f"tasks.{task}.model.dropout": 0})
    found = []
    for rounds in (False, True):
        context = project.context()
        context.chunks["train"].rounds_lengths = rounds
        if rounds and task == "melody":  # whose toy tunes have a round length already
            context.chunks["train"].padded_length = lambda longest: longest + 3
        built, loader = context.new_model(), context.loader()
        step = TrainStep(context.settings, context.learner, built, context.device, context.group)
        parts = loader.micro_batches(0)
        loss = step.backward(0, parts, loader.batch_size(0)).objectives
        gradients = [own.grad.flatten() for own in built.parameters() if own.grad is not None]
        found.append(
            ([own.shape for own in parts[0].batch.values()], torch.cat([loss, *gradients]))
        )
    (shapes, plain), (padded_shapes, padded) = found
    assert shapes != padded_shapes
    assert torch.allclose(plain, padded, rtol=1e-3, atol=1e-5)


def test_a_projects_own_additions_get_the_documented_batch_on_an_accelerator(text):
    context = text.context()
    context.chunks["train"].rounds_lengths = True
    context.learner.custom_additions = Additions(augmentations=[lambda batch: batch])
    context.new_model()
    assert {"tokens", "slots0"} <= context.loader().whole(0).keys()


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
    break_off(project, TrainStep, "update", 6, kill, Killed)
    assert resume(project, step=4).run("evaluate").outputs() == unbroken


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(("kind", "model"), [("sentence", "lora"), ("dinov2", "finetune")])
def test_a_gpu_tunes_an_encoder_and_resumes_exactly(project, monkeypatch, kind, model, precision):
    monkeypatch.setenv("STAGEWORK_DEVICE", "cuda")
    settings = {"train.precision": precision, "train.checkpoint_every_steps": 2}
    unbroken = use_encoder(project, kind, True, model=model, **settings).run(*STAGES).outputs()
    break_off(project, TrainStep, "update", 6, kill, Killed)
    assert resume(project, step=4).run("evaluate").outputs() == unbroken


@needs_gpu
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_step_never_waits_for_the_device(prepared, task, resident):
    context = prepared(task).context("cuda:0")
    context.chunks["train"].resident = resident
    model, loader = context.new_model(), context.loader()
    train_step = TrainStep(context.settings, context.learner, model, context.device, context.group)
    try:
        for step in range(3):
            torch.cuda.set_sync_debug_mode("error" if step else "default")
            record = train_step.backward(step, loader.micro_batches(step), loader.batch_size(step))
            train_step.update(record)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert record.gradient_norms.isfinite().all()


@needs_gpu
def test_an_lstm_does_not_fall_to_fp16_under_bf16():
    lstm, values = torch.nn.LSTM(4, 4).cuda(), torch.ones(3, 2, 4, device="cuda")
    spare_from_autocast(lstm, values.device, "bf16")
    with torch.autocast("cuda", torch.bfloat16):
        assert lstm(values.bfloat16())[0].dtype == torch.float32
        assert torch.is_autocast_enabled("cuda")


@needs_gpu
def test_the_memory_cap_holds_on_a_gpu(text):
    output = (
        text.with_code()
        .set({"train.gpu_memory": 1e-6})
        .shell("python -m stages train", fails=True, STAGEWORK_DEVICE="cuda")
    )
    assert "ran out of memory" in output
