"""The mask target of photos: tiles, its measures, and predictions at each photo's own size."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch.nn import functional

import stagework
from stagework.core import paths
from stagework.inputs.tiles.models import _bilinear_weights
from stagework.inputs.tiles.tiling import tiles
from stagework.store.batching import BatchRng
from tests.encoders import write_encoder
from tests.projects import PREPARATION, STAGES
from tests.sources.test_image_masks import COLOURS, saved

SMALL = {"tasks.images.model.width": 8, "tasks.images.train.min_epoch_examples": 0, "lr": 0.02}
VOID = [224, 224, 192]


def scene(seed, height, width):
    """Return a photo of red and green squares, and its classes."""
    rng = np.random.default_rng(seed)
    cells = rng.choice(3, (height // 16 + 1, width // 16 + 1), p=[0.6, 0.2, 0.2])
    classes = cells.repeat(16, 0).repeat(16, 1)[:height, :width]
    return COLOURS[classes] + rng.integers(0, 60, (height, width, 3), np.uint8), classes


def scenes(sizes):
    files = {"class_dict.csv": "sky,0,0,0\ncat,128,0,0\ndog,0,128,64\nvoid,224,224,192"}
    for n, size in enumerate(sizes):
        photo, classes = scene(n, *size)
        (mask := COLOURS[classes])[:5] = VOID
        files |= {f"images/{n}.png": saved(photo), f"masks/{n}.png": saved(mask)}
    return files


@pytest.mark.parametrize("shape", [(1, 1), (37, 900), (64, 64), (1000, 333)])
def test_the_cores_of_the_tiles_hold_each_pixel_once(shape):
    seen = np.zeros(shape, int)
    for box, (left, top, right, bottom) in tiles(np.divide(shape, 2), [64, 96], list(shape)):
        seen[top:bottom, left:right] += 1
        corners = np.multiply(box, shape[::-1] * 2)
        assert (corners[:2] <= [left, top]).all() and (corners[2:] >= [right, bottom]).all()
    assert (seen == 1).all()


def test_the_measures_are_scikit_learns_on_the_files_that_predict_writes(ingest):
    found = ingest("images", scenes([(64, 64), (50, 70), (130, 200)] * 12), max_side=150)
    project = found.project.set(SMALL | {"encoder": "none", "epochs": 8, "split.test": 0.3})
    tested = [project.root / "data/raw/mine" / name for name in found.splits()["test"]]
    measured = project.run(*STAGES[2:]).metrics()
    answers = stagework.load(paths.BEST_MODEL).predict(tested)
    true, ours = [], []
    for path, (_, answer) in zip(tested, answers.iterrows(), strict=True):
        mask = np.asarray(Image.open(path.parents[1] / "masks" / path.name))
        is_known = (mask != VOID).any(2)
        true.append(mask[is_known].sum(1))
        ours.append(np.asarray(Image.open(answer["output"]))[is_known].sum(1))
        assert Image.open(answer["overlay"]).size == Image.open(path).size
    pixels = np.concatenate(true), np.concatenate(ours)
    assert 0.7 < measured["mean_iou"] < 1
    assert measured["mean_iou"] == pytest.approx(
        metrics.jaccard_score(*pixels, average="macro"), abs=1e-4
    )
    assert measured["mean_dice"] == pytest.approx(
        metrics.f1_score(*pixels, average="macro"), abs=1e-4
    )
    assert measured["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(*pixels), abs=1e-4)
    assert measured["iou.cat"] == pytest.approx(
        metrics.jaccard_score(*pixels, average=None)[1], abs=1e-4
    )
    assert measured["baseline"]["colours"]["mean_iou"] > 0.7

    photo, classes = scene(99, 700, 450)
    (written,) = stagework.load(paths.BEST_MODEL).predict([photo])["output"]
    assert np.asarray(Image.open(written)).shape == (*classes.shape, 3)


def test_void_pixels_count_in_no_loss(ingest):
    project = ingest("images", scenes([(64, 64)] * 12)).project.set(SMALL | {"encoder": "none"})
    context = project.run(*PREPARATION[1:]).context()
    batch = context.learner.batch(context.chunks["train"], np.arange(3), None)
    logits = torch.randn(3, 3, 64, 64, requires_grad=True)
    for objective in context.learner.objectives().values():
        (gradient,) = torch.autograd.grad(objective.compute(logits, batch).sum(), logits)
        assert not gradient[..., :5, :].any() and gradient[..., 5:, :].any()


def test_a_patch_its_mask_and_the_encoders_view_of_it_stay_together(ingest):
    found = ingest("images", scenes([(320, 448), (320, 900)] * 5))
    write_encoder("dinov2", found.project.root / "models/pretrained/small")
    project = found.project.set({"encoder": "small", "tasks.images.train.augment.reflect": [0, 1]})
    context = (
        project.set({"tasks.images.train.augment.brightness": 0}).run(*PREPARATION[1:]).context()
    )
    rows = np.arange(len(context.chunks["train"].table))
    batch = context.learner.batch(
        context.chunks["train"], rows, BatchRng(0, 0, len(rows), slice(None))
    )
    colours = torch.tensor(COLOURS[[0, 2, 1]] + 30)[:, :, None, None]
    classes = (255 * batch["images"][:, None] - colours).abs().sum(2).argmin(1)
    assert (classes == batch["label"])[batch["label"] < 3].float().mean() > 0.95
    photos = batch["photo"].float() / 255
    weights = _bilinear_weights(batch["frame"], [12, 12], list(photos.shape[1:3]))
    seen = (weights @ photos.flatten(1, 2)).mT.flatten()
    assert np.corrcoef(seen, functional.avg_pool2d(batch["images"], 16).flatten())[0, 1] > 0.8


def test_thin_things_keep_a_large_photo_from_shrinking(ingest):
    def tile(thickness):
        files = {}
        for n in range(8):
            mask = np.zeros((256, 1024), np.uint8)
            mask[:, 100 * n :][:, :thickness] = 255
            files |= {f"{n}.png": saved(mask // 2 + n), f"{n}_mask.png": saved(mask)}
        project = ingest("images", files).project.set({"encoder": "none"}).run(*PREPARATION[1:])
        return project.context().learner.normaliser.facts["tile"]

    assert (tile(3), tile(200)) == ([256, 1024], [128, 512])
