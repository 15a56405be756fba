import json
import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.core.notes import read_notes
from stagework.inputs.volume.layout import without_masks
from stagework.inputs.volume.scans import read_scan
from tests.inputs.test_scans import SPOT, write_series
from tests.source_files import nifti

CASES = ("c1", "c2", "c3")


def flat(value):
    return nifti(voxels=np.full((6, 6, 6), value, np.float32))


def cases(*scans, masks):
    """The n-th channel of the k-th case holds 10 k + n, and its n-th mask marks n + 1 voxels."""
    files = {}
    for number, case in enumerate(CASES):
        files |= {
            f"{name.format(case)}.nii.gz": flat(10 * number + n) for n, name in enumerate(scans)
        }
        for n, name in enumerate(masks):
            mask = np.zeros((6, 6, 6), np.uint8)
            mask[n, number, : n + 1] = 1
            files[f"{name.format(case)}.nii.gz"] = nifti(voxels=mask)
    return files


def channel_values(examples):
    return [own.reshape(-1, 216)[:, 0].tolist() for own in examples["voxels"]]


LAYOUTS = {
    "nnU-Net": (["imagesTr/{}_0000", "imagesTr/{}_0001"], ["labelsTr/{}"]),
    "BraTS": (["{0}/{0}_flair", "{0}/{0}_t1", "{0}/{0}_t1ce"], ["{0}/{0}_seg"]),
    "BraTS 2023": (["{0}/{0}-000-t1c", "{0}/{0}-000-t2f"], ["{0}/{0}-000-seg"]),
    "flat": (["{}_ADC", "{}_T2"], ["{}_mask"]),
    "folders": (["{}/ct", "{}/pet"], ["{}/label"]),
    "KiTS": (["{}/imaging"], ["{}/segmentation"]),
    "LiTS": (["volume-{}"], ["segmentation-{}"]),
    "ACDC": (["{0}/{0}_frame01"], ["{0}/{0}_frame01_gt"]),
    "two folders": (["img/img_{}"], ["label/label_{}"]),
    "TotalSegmentator": (["{}/ct"], ["{}/segmentations/Aorta", "{}/segmentations/left_lung"]),
    "converted RTSTRUCT": (["{}/image"], ["{}/mask_Aorta", "{}/mask_left_lung"]),
    "structures, flat": (["images/{}"], ["masks/{}_Aorta", "masks/{}_left_lung"]),
    "both": (["{}_t1", "{}_t2"], ["{}_Aorta_mask", "{}_left_lung_mask"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_case_gets_its_channels_in_order_and_its_masks(ingest, layout):
    scans, masks = LAYOUTS[layout]
    found = ingest("volumes", cases(*scans, masks=masks))
    assert not found.skipped
    assert channel_values(found.examples) == [
        [10 * number + n for n in range(len(scans))] for number in range(3)
    ]
    for number, mask in enumerate(found.examples["mask"]):
        assert mask.reshape(6, 6, 6)[0, number, 0] == 1
        assert np.bincount(mask)[1:].tolist() == [1, 2][: len(masks)]
    if len(masks) > 1:
        assert found.examples.meta["names"] == {"0": "background", "1": "Aorta", "2": "left_lung"}


def test_a_case_that_lacks_a_channel_or_a_mask_is_named_and_joins_no_other(ingest):
    files = cases("b_{}_t1", "b_{}_t2", masks=["b_{}_seg"])
    files |= {"b_c4_t1.nii.gz": flat(0), "b_c4_seg.nii.gz": nifti(voxels=SPOT)}
    files |= {"b_c5_t1.nii.gz": flat(0), "b_c5_t2.nii.gz": flat(0), "b_c6_seg.nii.gz": flat(0)}
    found = ingest("volumes", files, max_bad_share=0.5)
    assert found.ids == ["b_c1", "b_c2", "b_c3"]
    assert "no file for the channel t2" in found.skipped["b_c4"]
    assert "it has no mask" in found.skipped["b_c5"]
    assert "without its scan" in found.skipped["b_c6_seg.nii.gz"]


def test_unusual_names_are_given_in_the_settings(ingest):
    files = cases("{}/T1c_z", "{}/Flair_z", "{}/brainmask", masks=["{}/OTMultiClass"])
    with pytest.raises(StageworkError, match=r"tasks\.volumes\.ingest\.mask and \.channels"):
        ingest("volumes", files)
    found = ingest("volumes", files, mask="OTMultiClass", channels=["t1c", "Flair"])
    assert channel_values(found.examples)[1] == [10, 11]
    assert list(found.skipped) == [f"{case}/brainmask.nii.gz" for case in CASES]
    with pytest.raises(StageworkError, match="no scan has dwi as a word"):
        ingest("volumes", files, channels="dwi")


@pytest.mark.parametrize("other", ["mask_tumour", "labels", "gt"])
def test_a_mask_is_never_taken_for_a_channel(ingest, other):
    files = cases("{}/ct", f"{{}}/{other}", masks=["{}/mask"])
    for more in ({}, {"labels.csv": "id,label\nc1,a\nc2,b\nc3,a\n"}):
        try:
            examples = ingest("volumes", files | more, max_bad_share=0.5).examples
        except StageworkError as error:
            assert re.search("no mask|several", str(error))
        else:
            assert channel_values(examples) == [[0], [10], [20]]


def test_a_channel_that_looks_like_a_mask_gets_a_warning(ingest):
    files = cases("{}/t1", masks=["{}/mask"])
    files |= {
        f"{case}/lesion.nii.gz": nifti(voxels=np.indices((6, 6, 6), np.uint8)[0] % 2)
        for case in CASES
    }
    ingest("volumes", files)
    assert "the channel lesion looks like a mask" in " ".join(read_notes("warning", Path()))


def test_numbered_patients_are_no_channels(ingest):
    files = {f"images/liver_000{n}.nii.gz": flat(n) for n in range(1, 5)}
    with pytest.raises(StageworkError, match="it has no mask"):
        ingest("volumes", files | {"masks/liver.nii.gz": nifti(voxels=SPOT)})


def test_what_follows_the_channel_tells_cases_apart():
    def grouped(*names):
        layout = without_masks({f"{name}.nii": [name] for name in names}, ["t1", "t2"])
        return {case.name: case.files for case in layout.cases}

    assert grouped("p_t1_2019", "p_t1_2020", "p_t2_2020") == {"p_2020": ["p_t1_2020", "p_t2_2020"]}
    assert grouped("t1_1", "t2_1", "t1_2", "t2_2") == {"1": ["t1_1", "t2_1"], "2": ["t1_2", "t2_2"]}
    assert grouped("p/t1_12", "p/t2_13") == {"p": ["p/t1_12", "p/t2_13"]}


def test_each_channel_has_its_own_modality(ingest):
    files = cases("imagesTr/{}_0000", "imagesTr/{}_0001", masks=["labelsTr/{}"])
    described = {"channel_names": {"0": "CT", "1": "SUV"}, "labels": {"background": 0, "GTV": 1}}
    found = ingest("volumes", files | {"dataset.json": json.dumps(described)})
    assert set(found.examples["modality"]) == {"ct mri"}
    assert found.examples.meta["spellings"] == {"gtv": "GTV"}
    stacked = np.stack([SPOT * 7.0, SPOT - 1000.0], 3).astype(np.float32)
    found = ingest(
        "volumes", {"a.nii.gz": nifti(voxels=stacked), "a_mask.nii.gz": nifti(voxels=SPOT)}
    )
    assert list(found.examples["modality"]) == ["mri ct"]


def test_channels_on_different_grids_are_refused(ingest):
    files = cases("{}/ct", "{}/pet", masks=["{}/mask"])
    files["c2/pet.nii.gz"] = nifti(affine=np.diag([2.0, 2, 2, 1]))
    assert "its channel pet has the spacing [2. 2. 2.]" in ingest("volumes", files).skipped["c2"]


def test_the_smaller_of_two_overlapping_structures_is_kept(ingest):
    organ = np.zeros_like(SPOT)
    organ[:2] = 255
    for small, large in ("az", "za"):
        files = {f"c/mask_{small}.nii.gz": nifti(voxels=SPOT), "c/image.nii.gz": flat(0)}
        examples = ingest(
            "volumes", files | {f"c/mask_{large}.nii.gz": nifti(voxels=organ)}
        ).examples
        counts = np.bincount(examples["mask"][0])
        named = {name: counts[int(value)] for value, name in examples.meta["names"].items()}
        assert named == {"background": 144, small: 1, large: 71}


def test_one_word_after_every_masks_name_loses_no_classes(ingest):
    files = {"images/a.nii.gz": flat(0), "labels/a_manual.nii.gz": nifti(voxels=SPOT + 2 * SPOT.T)}
    examples = ingest("volumes", files).examples
    assert (set(examples["mask"][0]), examples.meta.get("names")) == ({0, 1, 2}, None)


@pytest.mark.parametrize(
    "names", [("{}_t1", "{}_t2"), ("{}/t1", "{}/t2"), ("{0}/{0}_0000", "{0}/{0}_0001")]
)
def test_a_row_that_names_a_case_takes_its_channels(ingest, names):
    files = cases(*names, masks=[])
    found = ingest("volumes", files | {"labels.csv": "id,label\nc1,a\nc2,b\nc3,a\n"})
    assert channel_values(found.examples) == [[0, 1], [10, 11], [20, 21]]
    assert list(found.examples["label"]) == list("aba")
    rows = "".join(f"{name},a\n" for name in files)
    assert len(ingest("volumes", files | {"labels.csv": f"path,label\n{rows}"}).ids) == 6


def test_dicom_series_can_be_channels(ingest, tmp_path):
    files = {"labels.csv": "id,label\nc1,a\nc2,b\nc3,a\n"}
    for case in CASES:
        for value, name in enumerate(("FLAIR", "T1w")):
            for path in write_series(tmp_path / case / name, np.full((2, 3, 4), 2 * value), case):
                files[str(path.relative_to(tmp_path))] = path.read_bytes()
    examples = ingest("volumes", files).examples
    assert examples["voxels"][0].tolist() == [0] * 24 + [2] * 24


def test_a_table_of_ages_beside_masks_is_not_the_labels(ingest):
    scans, masks = LAYOUTS["TotalSegmentator"]
    files = cases(*scans, masks=masks) | {"meta.csv": "image_id;age\nc1;50\nc2;60\nc3;70\n"}
    assert "mask" in ingest("volumes", files, label_kind="class").examples


TURNED = np.array([[0, -2.0, 0, 30], [0, 0, 3, -20], [1.5, 0, 0, 10], [0, 0, 0, 1]])
VALUES = np.arange(60, dtype=np.int16).reshape(3, 4, 5)


@pytest.mark.parametrize("ending", ["nrrd", "nhdr", "mha", "mhd"])
@pytest.mark.parametrize("channels", [1, 2])
def test_nrrd_and_metaimage_read_like_nifti(tmp_path, ending, channels):
    values = VALUES if channels == 1 else np.stack([VALUES, -VALUES], 3)
    nibabel.Nifti1Image(values, TURNED).to_filename(tmp_path / "a.nii")
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "a.nii"), tmp_path / f"é.{ending}")
    expected, found = read_scan(tmp_path / "a.nii"), read_scan(tmp_path / f"é.{ending}")
    assert np.array_equal(found.voxels, expected.voxels)
    assert found.affine == pytest.approx(TURNED)


@pytest.mark.parametrize("ending", ["nrrd", "mha"])
def test_a_cut_file_is_named(tmp_path, ending):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VALUES), path := tmp_path / f"a.{ending}")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Unreadable, match=f"not a whole {ending.upper()} file"):
        read_scan(path)


def test_a_headers_data_file_counts_as_used(ingest, tmp_path):
    (folder := tmp_path / "made").mkdir()
    for name, values in (("a", VALUES), ("a_segmentation", VALUES % 2)):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values), folder / f"{name}.mhd")
    found = ingest("volumes", {path.name: path.read_bytes() for path in folder.iterdir()})
    assert (found.ids, found.skipped) == (["a.mhd"], {})


def test_scaled_values_and_their_fingerprint_are_nibabels(ingest, tmp_path):
    image = nibabel.Nifti1Image(np.random.default_rng(0).normal(0, 300, (40, 6, 6)), np.eye(4))
    image.set_data_dtype(np.int16)
    image.to_filename(tmp_path / "a.nii")
    expected = nibabel.load(tmp_path / "a.nii").get_fdata(dtype=np.float32)
    mask = nifti(voxels=np.ones((40, 6, 6), np.uint8))
    files = {"a.nii": (tmp_path / "a.nii").read_bytes(), "a_mask.nii.gz": mask}
    assert ingest("volumes", files).examples["fingerprint"][0] == stable_hash(expected.tobytes())
