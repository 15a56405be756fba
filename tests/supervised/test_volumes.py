import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from sklearn import metrics

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError
from stagework.store.batching import BatchRng
from stagework.store.hdf5 import read_table
from stagework.supervised.volumes.models import log_mean_exp
from stagework.targets.masks.labels import MaskLabels
from tests.inputs.test_scans import write_series
from tests.projects import PREPARATION, SMALL, STAGES
from tests.source_files import nifti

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
    skipped = (
        mine.set({f"{KEY}.ingest.max_bad_share": 0.2})
        .run("ingest")
        .table("data/ingested/skipped.csv")
    )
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
    groups = mine.run("ingest", "split").table("data/split/assignment.csv")["group"]
    assert list(groups).count("sub-07") == 2


def test_half_the_patches_are_on_the_foreground(scans):
    context = scans.set({f"{KEY}.model.patch": [4, 4, 4]}).context()
    table, rows = context.chunks["train"].table, np.zeros(1000, int)
    assert not table["voxels"].values.flags.owndata
    mask = table["mask"][0].reshape(table["shape"][0])
    centres = context.learner.scan.centres(table, rows, BatchRng(0, 0, 1000, slice(None)))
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


def test_evaluate_segments_each_scan_once_as_validation_chose(scans, monkeypatch):
    chosen = scans.set({"lr": 0.02}).run("train").card()["calibration"]
    assert chosen["validation_dice"]["plain"] == scans.metrics("validation")["dice"]
    assert chosen["validation_dice"]["chosen"] >= chosen["validation_dice"]["plain"]
    plans, segment = [], MaskLabels.segment
    monkeypatch.setattr(
        MaskLabels, "segment", lambda *given: plans.append(given[-1]) or segment(*given)
    )
    scans.run("evaluate")
    assert len(plans) == len(read_table(Path("data/chunks/test.h5")))
    assert all(plan.items() >= chosen.items() for plan in plans)
    cases = scans.table("reports/details/structures.csv")
    assert cases.groupby("structure")["hd95"].mean().mean() == pytest.approx(
        scans.metrics()["hd95"], abs=1e-3
    )


def test_channels_and_named_structures_on_thick_slices_from_files_to_masks(project, capsys):
    """Each structure shows in one channel alone, and the second is a thousand times as bright."""
    rng, affine = np.random.default_rng(0), np.diag([1.0, 1, 5, 1])
    for case in range(10):
        for channel, structure, gain in (("t2", "Left_Node", 1), ("adc", "GTV", 1000)):
            mask, (x, y) = np.zeros((16, 16, 4), np.uint8), rng.integers(0, [3, 10])
            mask[x + 8 * (gain > 1) :][:5, y : y + 6, 1:3] = 1
            voxels = (gain * (3 * mask + rng.normal(0, 0.3, mask.shape))).astype(np.float32)
            project.write(f"data/raw/mine/p{case}/{channel}.nii.gz", nifti(0, voxels, affine))
            project.write(f"data/raw/mine/p{case}/mask_{structure}.nii.gz", nifti(0, mask, affine))
    settings = {"task": "volumes", "data": "data/raw/mine"}
    project.set(SMALL["volumes"] | settings | {"epochs": 25, "lr": 0.02}).run(*STAGES)
    assert project.metrics()["dice"] > 0.9
    assert project.context().learner.scan.strides == [(2, 2, 1), (2, 2, 1)]
    assert list(project.table("reports/details/dice.csv")) == ["id", "GTV", "Left_Node"]

    model = stagework.load("models/current/best")
    (made,) = model.predict("data/raw/mine/p0")["output"]
    true = nibabel.load("data/raw/mine/p0/mask_Left_Node.nii.gz").get_fdata()
    assert metrics.f1_score(true.ravel(), nibabel.load(made).get_fdata().ravel() == 2) > 0.9
    legend = project.table("predictions/mask_values.csv")
    assert legend.values.tolist() == [[0, "background"], [1, "GTV"], [2, "Left_Node"]]

    # Alone, the second structure keeps its value.
    Path("data/raw/mine/p0/mask_GTV.nii.gz").unlink()
    for folder in ("models/current", "data/normaliser"):  # so that a trained-on scan is scored
        Path(folder, "trained_on.h5").unlink()
    capsys.readouterr()
    main(["score", "models/current/best", "data/raw/mine/p0", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["measures"]["dice.left_node"] > 0.9
    for old, new in (("adc", "z"), ("t2", "b")):
        Path(f"data/raw/mine/p1/{old}.nii.gz").rename(f"data/raw/mine/p1/{new}.nii.gz")
    (made,) = model.predict("data/raw/mine/p1", channels=["z", "b"])["output"]
    assert set(nibabel.load(made).get_fdata().ravel()) == {0, 1, 2}


def test_a_cts_window_follows_from_its_structures(mine):
    for path in Path("data/raw/mine/imagesTr").iterdir():
        voxels = nibabel.load(path).get_fdata(dtype=np.float32)
        voxels[0] = -1000
        path.write_bytes(nifti(0, voxels))
    table = read_table(mine.run(*PREPARATION).root / "data/chunks/train.h5")
    voxels, mask = table["voxels"].values, table["mask"].values
    assert np.median(voxels[mask == 1]) - np.median(voxels[mask == 2]) == pytest.approx(
        0.3, abs=0.1
    )
    table = read_table(
        mine.set({f"{KEY}.normalise.window": [-1000, 400]}).run(*PREPARATION).root
        / "data/chunks/train.h5"
    )
    assert np.median(table["voxels"].values[mask == 1]) == pytest.approx(1160 / 1400, abs=0.01)
