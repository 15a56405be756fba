"""Manifests, and the layouts that BIDS and MONAI Label declare."""

import numpy as np
import pandas as pd
import pytest

from stagework.core import paths
from stagework.core.errors import StageworkError
from tests.source_files import nifti, picture


def mask(corner=0, value=1, shape=(6, 6, 6)):
    voxels = np.zeros(shape, np.uint8)
    voxels[corner, :2, :2] = value
    return nifti(voxels=voxels)


def corners(read, value=1):
    masks = (own.reshape(6, 6, 6) for own in read.examples["mask"])
    return [int(np.argwhere(own == value)[0, 0]) for own in masks]


def bids(count=6):
    files = {"participants.tsv": "participant_id\tage\nsub-p0\t30\nsub-p1\t40\n"}
    for n in range(count):
        start = f"sub-p{n // 2}/ses-{n % 2}/%s/sub-p{n // 2}_ses-{n % 2}_"
        files[start % "dwi" + "dwi.nii.gz"] = nifti(n)
        files[start % "dwi" + "adc.nii.gz"] = nifti(10 + n)
        files[start % "anat" + "FLAIR.nii.gz"] = nifti(voxels=np.full((7, 7, 7), n, np.float32))
        files[f"derivatives/manual/{start % 'anat'}msk.nii.gz"] = mask(n)
    return files


def test_bids_masks_find_their_session_and_subjects_stay_together(ingest):
    read = ingest("volumes", bids() | {"sub-p9/anat/sub-p9_FLAIR.nii.gz": nifti(99)})
    assert corners(read) == list(range(6))
    assert read.examples.meta["channel_files"] == ["adc", "dwi"]
    groups = read.assignment()["group"]
    assert groups.tolist()[::2] == groups.tolist()[1::2]
    assert groups.nunique() == 3
    assert ingest("volumes", bids(), channels="dwi").examples["shape"][0, 0] == 1


def test_a_bids_mask_may_name_its_scan_and_its_structure(ingest):
    files = {}
    for n in range(3):
        files |= {f"sub-{n}/anat/sub-{n}_T{t}w.nii.gz": nifti(2 * n + t) for t in (1, 2)}
        start = f"derivatives/labels/sub-{n}/anat/sub-{n}_T2w_"
        files |= {f"{start}label-{name}_seg.nii.gz": mask(n + at) for at, name in enumerate("ab")}
    read = ingest("volumes", files)
    assert read.ids == [f"sub-{n}/anat/sub-{n}_T2w.nii.gz" for n in range(3)]
    assert (corners(read, 1), corners(read, 2)) == ([0, 1, 2], [1, 2, 3])
    rival = {"derivatives/auto/sub-0/anat/sub-0_T2w_label-a_seg.nii.gz": mask()}
    with pytest.raises(StageworkError, match=r"both derivatives/auto.* and derivatives/labels"):
        ingest("volumes", files | rival)
    assert len(ingest("volumes", files | rival, mask="labels/").ids) == 3


def test_monai_label_gives_only_final_masks(ingest):
    files = {f"s_{n}.nii.gz": nifti(n) for n in range(9)}
    files |= {f"labels/final/s_{n}.nii.gz": mask(n) for n in range(3)}
    files |= {f"labels/original/s_{n}.nii.gz": mask(5) for n in range(5)}
    read = ingest("volumes", files)
    assert corners(read) == [0, 1, 2]
    assert "draft" in read.skipped["labels/original/s_0.nii.gz"]
    assert "submitted" in read.skipped["s_4.nii.gz"]


def test_a_draft_is_filled_in_and_read_for_scans(ingest):
    files = {f"x/{n}.nii.gz": nifti(n) for n in range(6)}
    files |= {f"y/{'fedcba'[n]}.nii.gz": mask(n) for n in range(6)}
    with pytest.raises(StageworkError, match=r"draft-manifest\.csv") as error:
        ingest("volumes", files)
    assert len(str(error.value).splitlines()) == 3
    draft = pd.read_csv(paths.DRAFT_MANIFEST)
    assert draft["path"].tolist() == sorted(files)
    masks = list(files)[6:]
    filled = draft[:6].assign(mask=masks, group=[*"ppqqrr"], split=[*[""] * 4, "test", "test"])
    read = ingest(
        "volumes", files | {"manifest.csv": filled.to_csv(index=False), "z.nii.gz": nifti(9)}
    )
    assert corners(read) == list(range(6))
    assert read.skipped == {"z.nii.gz": "the manifest does not list it"}
    assignment = read.assignment()
    assert assignment["group"].tolist() == [*"ppqqrr"]
    assert assignment["split"].tolist()[4:] == ["test", "test"]


def test_a_manifest_has_a_column_for_each_channel_and_structure(ingest):
    files = {f"{n}.nii.gz": nifti(n) for n in range(6)}
    files |= {f"{n}.nii.gz": mask(n - 6) for n in range(6, 12)}
    rows = [f"{n}.nii.gz,{n + 3}.nii.gz,{n + 6}.nii.gz,{n + 9}.nii.gz" for n in range(3)]
    manifest = "\n".join(["t2,t1,mask_liver,mask_spleen", *rows])
    read = ingest("volumes", files | {"manifest.csv": manifest})
    assert read.examples.meta["channel_files"] == ["t2", "t1"]
    assert read.examples.meta["names"] == {"0": "background", "1": "liver", "2": "spleen"}
    assert (corners(read, 1), corners(read, 2), read.skipped) == ([0, 1, 2], [3, 4, 5], {})
    labelled = "t2,t1,label\n" + "".join(f"{n}.nii.gz,{n + 3}.nii.gz,c{n % 2}\n" for n in range(3))
    read = ingest("volumes", files | {"manifest.csv": labelled})
    assert (read.examples["shape"][0, 0], list(read.examples["label"])) == (2, ["c0", "c1", "c0"])
    with pytest.raises(StageworkError, match="'t2' and 't1' both name files"):
        ingest("volumes", files | {"labels.csv": labelled})


def test_a_row_number_is_not_taken_for_a_scans_name(ingest):
    files = {f"{n}.nii.gz": nifti(n) for n in range(4)}
    rows = "".join(f"{n},{3 - n}.nii.gz,c{n}\n" for n in range(4))
    read = ingest("volumes", files | {"a.csv": "id,volume,label\n" + rows})
    assert dict(zip(read.ids, read.examples["label"], strict=True))["3.nii.gz"] == "c0"


def test_a_manifest_of_images_overrules_folders_and_other_tables(ingest):
    files = {f"{a}/{b}/=1.png": picture(ord(a) * ord(b)) for a in "ab" for b in "cde"}
    files["=2.png"] = picture(0)
    with pytest.raises(StageworkError, match=r"(?s)folders within folders.*column label or mask,"):
        ingest("images", files)
    filled = pd.read_csv(paths.DRAFT_MANIFEST)[:6].assign(label=[*"xyxyxy"], group=[*"aabbbb"])
    other = "path,label\na/c/=1.png,z\n"
    read = ingest("images", files | {"manifest.csv": filled.to_csv(index=False), "a.csv": other})
    assert (read.ids[0], list(read.examples["label"])) == ("=2.png", [*"xyxyxy"])
    assert read.examples.meta["steering"]["group"] == "group"
