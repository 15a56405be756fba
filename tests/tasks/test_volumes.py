import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from sklearn import metrics

from stagework.core.errors import StageworkError
from stagework.runtime.batching import BatchRng
from stagework.store.hdf5 import read_table
from stagework.tasks.volumes.models import log_mean_exp
from tests.io.test_scans import write_series
from tests.projects import PREPARATION, STAGES

KEY = "tasks.volumes"
ALL_MAPS = {"scale": 0.2, "rotation": 30, "shear": 0.1, "shift": 0.2, "reflect": [0, 1, 2]}


@pytest.fixture
def scans(prepared):
    return prepared("volumes")


@pytest.fixture
def mine(scans):
    shutil.copytree("data/ingested/toy", "data/raw/mine")
    return scans.set({"data": "data/raw/mine"})


def with_classes(project):
    """Cubes of noise, every other one with a bright spot."""
    rng = np.random.default_rng(0)
    cubes, labels = rng.integers(0, 100, (80, 12, 12, 12), np.uint8), np.arange(80) % 2
    cubes[labels == 1, 4:8, 4:8, 4:8] = 255
    parts = {"train": slice(48), "val": slice(48, 64), "test": slice(64, 80)}
    arrays = {
        f"{name}_{kind}": values[part]
        for name, part in parts.items()
        for kind, values in (("images", cubes), ("labels", labels[:, None]))
    }
    np.savez("data/raw/cubes.npz", **arrays)
    return project.set(
        {
            "data": "data/raw/cubes.npz",
            "batch_size": 8,
            "epochs": 6,
            "lr": 0.01,
            "train.monitor": "loss",
        }
    )


def test_masks_are_learnt_and_written_in_each_scans_own_geometry(mine):
    for number, path in enumerate(sorted(Path("data/raw/mine").glob("*/*.nii.gz"))):
        image = nibabel.load(path)
        if number % 20 % 3 == 0:  # the same anatomy at half the slices, turned another way
            image = image.slicer[:, :, ::2].as_reoriented([[2, -1], [0, 1], [1, -1]])
            nibabel.Nifti1Image(np.array(image.dataobj), image.affine).to_filename(path)
    mine.set({"epochs": 10, "lr": 0.02, "split.test": 0.3}).run(*STAGES)
    assert mine.metrics()["dice"] > 0.8

    cases, spacings = mine.table("reports/details/dice.csv"), set()
    for name, *scores in cases.itertuples(index=False):
        predicted, true = (
            nibabel.load(f"reports/details/masks/{name}"),
            nibabel.load(f"data/raw/mine/{name.replace('images', 'labels')}"),
        )
        assert np.array_equal(predicted.affine, true.affine)
        expected = metrics.f1_score(
            true.get_fdata().ravel(), predicted.get_fdata().ravel(), labels=[1, 2], average=None
        )
        assert scores == pytest.approx(expected, abs=1e-4)
        spacings.add(true.header.get_zooms())
    assert len(spacings) == 2
    assert mine.metrics()["dice.dark"] == pytest.approx(cases["dark"].mean(), abs=1e-4)


def test_a_classifier_starts_from_a_unets_encoder_and_keeps_it_frozen(scans):
    unet = scans.train(model="best")
    shutil.copytree("models/current/best", "models/pretrained/unet")
    with_classes(scans).set(
        {
            "train.init_from": {"path": "unet", "match": "^encoder"},
            "train.trainable": "^(regions|classify)",
            "model": "resnet",
        }
    ).run(*STAGES)
    encoder = {
        name: value for name, value in scans.weights("last").items() if name.startswith("encoder")
    }
    assert any("running_mean" in name for name in encoder)
    assert all(torch.equal(value, unet[name]) for name, value in encoder.items())
    assert scans.metrics()["auc"] > 0.9


def test_a_classifier_learns_from_weight_norm_initialisation(scans):
    context = (
        with_classes(scans)
        .set({"train.weight_norm": True, f"{KEY}.model.norm": "none"})
        .run(*STAGES)
        .context()
    )
    assert next(iter(scans.metrics().items())) == ("auc", 1)
    first = context.new_model().regions[0][0](context.loader().whole(0)["voxels"]).detach()
    assert first.std((0, 2, 3, 4)).tolist() == pytest.approx([1] * 4, abs=0.01)


def test_a_model_that_does_not_suit_the_data_is_refused(scans):
    with pytest.raises(StageworkError, match="Use unet"):
        scans.train({"model": "resnet"})


def test_each_broken_case_is_named(mine):
    root = Path("data/raw/mine")
    (root / "labelsTr/scan_01.nii.gz").unlink()
    nibabel.Nifti1Image(np.zeros((3, 3, 3), np.uint8), np.eye(4)).to_filename(
        root / "labelsTr/scan_02.nii.gz"
    )
    nibabel.Nifti1Image(np.full((3, 3, 3), np.nan), np.eye(4)).to_filename(
        root / "imagesTr/scan_03.nii.gz"
    )
    (root / "imagesTr/scan_04.nii.gz").write_bytes(
        (root / "imagesTr/scan_04.nii.gz").read_bytes()[:900]
    )
    skipped = mine.run("ingest").table("data/ingested/skipped.csv")
    masks, skipped = (skipped[skipped["file"].str.startswith(own)] for own in ("labels", "images"))
    assert masks["file"].tolist() == [f"labelsTr/scan_0{number}.nii.gz" for number in range(2, 5)]
    assert skipped["file"].tolist() == [f"imagesTr/scan_0{number}.nii.gz" for number in range(1, 5)]
    assert all(
        words in reason
        for words, reason in zip(
            ["no mask", "shape (3, 3, 3)", "27 NaN", "not a whole"], skipped["reason"], strict=True
        )
    )


def test_dicom_series_take_labels_from_a_table_and_stay_with_their_patient(project):
    rng = np.random.default_rng(0)
    for number in range(12):
        write_series(
            Path(f"data/raw/ct/series{number}"),
            rng.choice([-1024, -300, 1000], (4, 6, 6)),
            f"P{number // 2}",
        )
    project.write(
        "data/raw/ct/labels.csv",
        "series,diagnosis\n" + "".join(f"series{number},{number % 2}\n" for number in range(12)),
    )
    project.set({"task": "volumes", "data": "data/raw/ct"}).run(*PREPARATION)
    splits = read_table(Path("data/split/assignment.h5"))["split"]
    assert np.array_equal(splits[::2], splits[1::2])
    assert set(read_table(Path("data/chunks/train.h5"))["voxels"].values.tolist()) == {0, 0.5, 1}


def test_patients_are_told_from_names(mine):
    for path in Path("data/raw/mine").glob("*/scan_0[12].nii.gz"):
        path.rename(path.with_name(f"sub-07_{path.name}"))
    assert (
        list(read_table(mine.run("ingest").root / "data/ingested/examples.h5")["group"]).count(
            "sub-07"
        )
        == 2
    )


def test_half_the_patches_are_on_the_foreground(scans):
    context = scans.set({f"{KEY}.model.patch": [4, 4, 4]}).context()
    table, rows = context.chunks["train"].table, np.zeros(1000, int)
    assert not table["voxels"].values.flags.owndata
    mask = table["mask"][0].reshape(table["shape"][0])
    centres = context.learner.centres(table, rows, BatchRng(0, 0, 1000, slice(None)))
    assert (mask[tuple(centres.T)] > 0).mean() == pytest.approx(
        0.5 + (mask > 0).mean() / 2, abs=0.06
    )


def test_one_map_serves_a_scan_and_its_mask(scans):
    batch = scans.set({f"{KEY}.train.augment": ALL_MAPS}).context().loader().whole(0)
    bright, dark = (
        float(batch["voxels"][:, 0][batch["label"] == label].mean()) for label in (1, 2)
    )
    assert bright > 1.5 > -1.5 > dark


def test_log_mean_exp_runs_from_mean_to_maximum():
    values = torch.tensor([0.0, 1, 5], dtype=torch.float64)
    assert [log_mean_exp(values, sharpness).item() for sharpness in (1e-6, 1e4)] == pytest.approx(
        [2, 5], abs=1e-3
    )
