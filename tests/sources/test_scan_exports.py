"""What 3D Slicer's headers and nnU-Net's `dataset.json` declare."""

import json

import numpy as np
import pytest
import torch

import stagework
from stagework.core import paths
from stagework.inputs.volume.scans import read_scan
from stagework.store.hdf5 import read_table
from stagework.store.identity import VOID
from stagework.targets.masks.objectives import OVERLAPS, voxel_xent
from tests.projects import SMALL, STAGES
from tests.source_files import nifti


def nrrd(layers, segments=(), origin=(10, 20, 30)):
    """`layers` is shaped (layers, x, y, z). A segment is a name, a layer and a value."""
    several = len(layers) > 1
    lines = [
        *("NRRD0004", "type: unsigned char", f"dimension: {3 + several}", "encoding: raw"),
        "space: right-anterior-superior",
        "sizes: " + " ".join(map(str, layers.shape[not several :])),
        "space directions: " + "none " * several + "(2,0,0) (0,1,0) (0,0,3)",
        "kinds: " + "list " * several + "domain domain domain",
        "space origin: ({},{},{})".format(*origin),
    ]
    for number, segment in enumerate(segments):
        pairs = zip(("Name", "Layer", "LabelValue"), segment, strict=True)
        lines += [f"Segment{number}_{key}:={value}" for key, value in pairs]
    return "\n".join([*lines, "", ""]).encode() + layers.astype(np.uint8).tobytes("F")


def test_slicers_segments_are_matched_by_name_in_layers_and_cropped(ingest):
    liver, tumour = np.zeros((2, 8, 8, 8), int)
    liver[1:6, 2:7, 3:7], tumour[2:4, 3:5, 4:6] = 1, 1
    both = [("Liver", 0, 1), ("tumour", 0, 2)]
    masks = [
        nrrd((liver + tumour)[None], both),
        nrrd((2 * liver - tumour)[None], [("tumour", 0, 1), ("liver", 0, 2)]),
        nrrd(np.stack([tumour, liver]), [("tumour", 0, 1), ("liver", 1, 1)]),
        nrrd((liver + tumour)[None, 1:6, 2:7, 3:7], both, (12, 22, 39)),
        nrrd(5 * tumour[None], [("tumour", 0, 5)]),
        nrrd((liver + tumour)[None, 1:6, 2:7, 3:7], both, (13, 22, 39)),  # between the voxels
    ]
    rng = np.random.default_rng(0)
    files = {f"{n}.nrrd": nrrd(rng.integers(0, 99, (1, 8, 8, 8))) for n in range(6)}
    read = ingest("volumes", files | {f"{n}.seg.nrrd": mask for n, mask in enumerate(masks)})
    found = [mask.reshape(8, 8, 8) for mask in read.examples["mask"]]
    assert np.array_equal(found, [liver + tumour] * 4 + [2 * tumour])
    assert [sorted(values) for values in read.examples["outlined"]] == [[1, 2]] * 4 + [[2]]
    assert read.examples.meta["names"] == {"0": "background", "1": "Liver", "2": "tumour"}
    assert "has the shape" in read.skipped["5.nrrd"]


def test_nnunets_ignore_regions_and_modality(ingest):
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    files = {"dataset.json": json.dumps({"channel_names": {"0": "CT"}, "labels": labels})}
    truth = np.zeros((12, 12, 12), np.uint8)
    truth[2:10, 2:10, 2:10], truth[4:8, 4:8, 4:8] = 1, 2
    mask = truth.copy()
    mask[:, :, 6:] = 3
    for n in range(10):
        voxels = 100 * truth + np.random.default_rng(n).normal(0, 30, truth.shape)
        files[f"imagesTr/c{n}_0000.nii.gz"] = nifti(voxels=voxels.astype(np.float32))
        files[f"labelsTr/c{n}.nii.gz"] = nifti(voxels=mask)
    read = ingest("volumes", files)
    assert set(read.examples["modality"]) == {"ct"}
    project = read.project.set({**SMALL["volumes"], "tasks.volumes.train.augment.reflect": []})
    metrics = project.set({"lr": 0.03, "epochs": 25}).run(*STAGES[1:]).metrics()
    assert project.card()["labels"] == ["background", "1", "core"]
    model, scores = stagework.load(paths.BEST_MODEL), []
    for name in read_table(paths.DETAILS / "examples.h5")["id"]:
        (written,) = model.predict(f"data/raw/mine/{name}")["output"]
        predicted = read_scan(project.root / written).voxels[0] > 0
        assert predicted[:, :, 6:].any()  # which must cost nothing
        ours, theirs = predicted[:, :, :6], truth[:, :, :6] > 0
        scores.append(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
    assert metrics["dice.whole"] == pytest.approx(np.mean(scores), abs=1e-5)


@pytest.mark.parametrize(
    "objective", [OVERLAPS["dice"].compute, lambda logits, batch: voxel_xent(logits, batch, 0.1)]
)
def test_an_ignored_voxel_is_in_no_loss(objective):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 3, 4, 4, 4, generator=generator)
    label = torch.randint(3, (2, 4, 4, 4), generator=generator)
    expected = objective(logits[..., :2], {"label": label[..., :2]})
    label[..., 2:] = 255
    assert torch.allclose(objective(logits, {"label": label, VOID: True}), expected)
    assert objective(logits, {"label": label * 0 + 255, VOID: True}).isfinite().all()
