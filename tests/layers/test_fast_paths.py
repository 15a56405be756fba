"""Each fast path against a plain implementation, for outputs and gradients."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional

from benchmarks import stock
from benchmarks.generated import write_set
from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.loss import Loss
from stagework.inputs.augmentation import Warp, random_maps
from stagework.layers import common as dropout
from stagework.layers.common import Conv3d, Dropout
from stagework.layers.sequences import Sides
from stagework.store.batching import BatchRng
from stagework.store.columns import Table
from tests.projects import PREPARATION, TASKS, Project


def assert_close(got, expected, share=1e-4):
    for ours, plain in zip(got, expected, strict=True):
        torch.testing.assert_close(
            ours, plain, rtol=0, atol=share * plain.abs().max().item() + 1e-7
        )


def with_gradients(output, inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return [output, *torch.autograd.grad(output, inputs, weights)]


@pytest.mark.parametrize(
    ("task", "is_own"), [*((task, False) for task in [*TASKS, "table"]), ("orchestration", True)]
)
def test_each_default_model_equals_its_stock_form(prepared, monkeypatch, tmp_path, task, is_own):
    wide_enough_for_tiles = {"tasks.volumes.model.width": 16}
    settings = {f"tasks.{task}.model.dropout": 0, **wide_enough_for_tiles}
    if is_own:
        settings |= {f"tasks.{task}.train.own_past": 1, f"tasks.{task}.train.forget_past": 0}
        monkeypatch.setattr("stagework.music.orchestration.learner.TOLD_SHARE", 1)
        monkeypatch.setattr("benchmarks.stock.orchestration.TOLD_SHARE", 1)
    if task == "table":
        project = Project.create(tmp_path / "table").set(stock.SETTINGS)
        project.set(write_set(project.root, task, 0.01)).run(*PREPARATION)
    else:
        project = prepared(task).set(stock.SETTINGS)
    context = project.set(settings).context()
    chunks, peer = context.chunks["train"], stock.of_task(task)
    ours, plain = context.new_model().train(), peer.Model(context.learner)
    plain.load_state_dict(ours.state_dict())
    rows = context.learner.rows(chunks.table)[:12]
    examples = peer.Examples(context.learner, chunks.table, augment=is_own)
    batch = context.learner.batch(
        chunks, rows, BatchRng(0, 0, len(rows), slice(None)) if is_own else None
    )
    padded = peer.collate([examples[row] for row in rows])

    outputs = ours(batch)
    logits, real = (
        outputs["logits"] if isinstance(outputs, dict) else outputs,
        batch.get("real", ...),
    )
    assert_close([logits[real]], [plain(padded)[real]])
    items = batch["weight"].sum() if "weight" in batch else len(rows)
    losses = [Loss(context.learner).totals(outputs, batch).sum() / items, plain.loss(padded)]
    assert_close(losses[:1], losses[1:])
    torch.autograd.backward(losses)
    names = [name for name, _ in plain.named_parameters()]
    gradients = ([model.get_parameter(name).grad for name in names] for model in (ours, plain))
    assert_close(*gradients, share=5e-3)  # rounding tips a few rectifiers the other way


@pytest.mark.parametrize(
    ("channels", "size", "stride", "bias", "is_fast"),
    [
        (1, (5, 6, 7), 1, True, True),
        (16, (4, 12, 11), 1, True, True),
        (16, (12, 7, 9), 1, False, True),
        (16, (10, 8, 8), 1, False, False),
        (16, (8, 8, 8), 2, False, False),
    ],
)
def test_convolutions_equal_torchs(channels, size, stride, bias, is_fast):
    torch.manual_seed(0)
    layer = Conv3d(channels, 5, stride, bias)
    values = torch.randn(3, channels, *size, requires_grad=True)
    got, expected = layer(values), functional.conv3d(values, layer.weight, layer.bias, stride, 1)
    assert (got.grad_fn.name() != expected.grad_fn.name()) == is_fast
    inputs = [values, *layer.parameters()]
    assert_close(with_gradients(got, inputs), with_gradients(expected, inputs))


@pytest.mark.parametrize("average", [False, True])
def test_pooling_equals_pooling_each_text(average):
    torch.manual_seed(0)
    lengths, tokens = [3, 1, 5], (torch.randn(9, 4) - 3).requires_grad_()
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]
    sides = Sides({"mask0": mask, "slots0": mask.flatten().nonzero()[:, 0]})
    expected = [
        torch.cat([text.mean(0) if average else text.sum(0), text.amax(0)])
        for text in tokens.split(lengths)
    ]
    assert_close(
        with_gradients(sides.pool(tokens, True, average), tokens),
        with_gradients(torch.stack(expected), tokens),
    )


def test_sparse_surroundings_equal_dense_ones(prepared):
    torch.manual_seed(0)
    context = prepared("orchestration").context()
    model = context.new_model()
    known = functional.pad((torch.rand(20, 128 + 4 * context.learner.units) < 0.3).float(), (0, 1))
    pitches = torch.rand(20, 128).topk(model.candidates).indices
    looked_up = slice(-4 - len(context.learner.normaliser.facts["instruments"]))
    dense = model.gathered(known, pitches)[..., looked_up]
    assert dense.any()
    assert torch.equal(model.scattered(known, pitches)[..., looked_up], dense)


@pytest.mark.parametrize("outside", ["zeros", "border"])
@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize(("source", "size"), [((9, 12), (9, 12)), ((12, 14, 10), (8, 8, 8))])
def test_warping_agrees_with_scipy(source, size, turns, outside):
    more = {"scale": 0.2, "rotation": 30, "shear": 0.1} if turns else {}
    settings = AugmentSettings(shift=0.3, reflect=[0, 1], swap_axes=True, **more)
    maps = random_maps(settings, BatchRng(0, 0, 5, slice(None)), size)
    values = np.random.default_rng(0).random((5, 2, *source), np.float32)
    warp = Warp(Chunks(Table({}), torch.device("cpu")), maps, source, size, outside)
    mode = {"zeros": "grid-constant", "border": "nearest"}[outside]
    for order, way in enumerate([warp.nearest, warp.blended]):
        for got, image, affine in zip(way(torch.tensor(values)), values, maps, strict=True):
            linear, shift = affine[:, :-1], affine[:, -1]
            offset = (np.array(source) - 1) / 2 + shift - linear @ ((np.array(size) - 1) / 2)
            expected = ndimage.affine_transform(image[1], linear, offset, size, None, order, mode)
            assert np.allclose(got[1], expected, atol=1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_each_value_by_its_own_chance(rate):
    torch.manual_seed(0)
    values = torch.ones(2, 8, 5, 5).to(memory_format=torch.channels_last).requires_grad_()
    dropped = torch.stack([Dropout(rate)(values) for _ in range(2000)]).flatten(1)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (dropped.eq(0).float().mean(0) - rate).abs().max() < 0.05
    assert (torch.corrcoef(dropped.T) - torch.eye(400)).abs().max() < 0.15
    assert_close([torch.autograd.grad(dropped.sum(), values)[0].flatten()], [dropped.sum(0)])
    assert Dropout(rate).eval()(values) is values


def test_dropout_in_place_is_the_same():
    values, found = torch.randn(30, 7, requires_grad=True), []
    for inplace in (False, True):
        torch.manual_seed(0)
        found.append(with_gradients(Dropout(0.3, inplace)(2 * values), values))
    assert_close(*found, share=0)


def test_a_dropout_mask_does_not_depend_on_earlier_ones(monkeypatch):
    monkeypatch.setattr(dropout, "_MASKS", {})
    masks = []
    for _ in range(2):
        torch.manual_seed(0)
        masks.append(Dropout(0.3)(torch.ones(100)))
        Dropout(0.3)(torch.ones(3_000_000))
    assert torch.equal(*masks)


@pytest.fixture(autouse=True)
def with_winograd(monkeypatch):
    monkeypatch.setattr("stagework.layers.common._SUITS_WINOGRAD", True)
