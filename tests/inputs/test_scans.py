import nibabel
import numpy as np
import pydicom
import pytest

from stagework.core.errors import StageworkError, Unreadable
from stagework.inputs.volume.dicom import read_dicom
from stagework.inputs.volume.scans import read_scan, write_nifti
from tests.source_files import nifti, table

UPRIGHT = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def write_series(folder, hounsfield, patient="P1"):
    """Axial slices from (slices, rows, columns), in files whose names are out of order."""
    folder.mkdir(parents=True)
    for index, pixels in enumerate(hounsfield):
        header = pydicom.Dataset()
        header.SOPClassUID, header.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        header.Modality, header.PatientID = "CT", patient
        header.set_pixel_data(((pixels + 1024) / 2).astype(np.uint16), "MONOCHROME2", 16)
        header.RescaleSlope, header.RescaleIntercept = 2, -1024
        header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.7]
        header.ImagePositionPatient = [10, 20, 2.5 * index]
        header.save_as(folder / f"IM{index * 7 % 11}", enforce_file_format=True)
    return [folder / f"IM{index * 7 % 11}" for index in range(len(hounsfield))]


def test_any_orientation_reads_upright_and_is_written_back_in_its_own(tmp_path):
    image = nibabel.Nifti1Image(UPRIGHT, np.diag([1.0, 2, 3, 1])).as_reoriented(
        [[2, -1], [0, 1], [1, -1]]
    )
    image.to_filename(tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert np.array_equal(scan.voxels[0], UPRIGHT)
    assert scan.spacing.tolist() == [1, 2, 3]
    write_nifti(tmp_path / "b.nii.gz", scan.voxels[0], scan.affine)
    written = nibabel.load(tmp_path / "b.nii.gz")
    assert np.array_equal(written.get_fdata(), image.get_fdata())
    assert np.array_equal(written.affine, image.affine)


def test_a_dicom_series_is_ordered_rescaled_and_placed(tmp_path):
    hounsfield = 2.0 * np.arange(60).reshape(5, 3, 4) - 1000
    scan = read_dicom(sorted(write_series(tmp_path / "s", hounsfield)))
    assert np.array_equal(scan.voxels[0], hounsfield.T[::-1, ::-1])  # columns run left, rows back
    assert scan.spacing.tolist() == [0.7, 0.5, 2.5]
    assert (scan.affine @ [1, 2, 3, 1]).tolist() == pytest.approx([-10.7, -21, 7.5, 1])
    assert (scan.patient, scan.is_ct) == ("P1", {0: True})


def test_a_missing_or_cut_slice_is_named(tmp_path):
    files = write_series(tmp_path / "s", np.zeros((5, 3, 4)))
    with pytest.raises(Unreadable, match=r"missing between 2\.5 and 7\.5 mm"):
        read_dicom(files[:2] + files[3:])
    files[1].write_bytes(files[1].read_bytes()[:-9])
    with pytest.raises(Unreadable, match="the slice IM7"):
        read_dicom(files)


def edit(path, **values):
    header = pydicom.dcmread(path)
    header.update(values)
    header.save_as(path)


def test_uneven_slices_are_resampled(tmp_path):
    heights = np.array([0, 2.5, 5, 7.5, 15, 22.5, 30])
    files = write_series(tmp_path / "s", np.ones((7, 3, 4)) * 4 * heights[:, None, None])
    for path, height in zip(files, heights, strict=True):
        edit(path, ImagePositionPatient=[10, 20, height])
    scan = read_dicom(files)
    assert (scan.spacing[2], scan.voxels[0, 0, 0].tolist()) == (2.5, list(range(0, 121, 10)))
    assert "spacing of the slices varies" in scan.notes[0]


def test_a_tilted_gantry_leaves_an_upright_rod_upright(tmp_path):
    slices = np.zeros((5, 9, 4))
    slices[range(5), [6, 5, 4, 3, 2]] = 100
    files = write_series(tmp_path / "s", slices)
    for n, path in enumerate(files):
        edit(path, ImagePositionPatient=[10, 20 + 0.5 * n, 2.5 * n])
    scan = read_dicom(files)
    assert scan.voxels[0, 0].argmax(0).tolist() == [4] * 5
    assert scan.spacing.tolist() == [0.7, 0.5, 2.5]


def test_scouts_and_structure_sets_are_left_out_of_a_series(tmp_path):
    *files, scout, outline = write_series(tmp_path / "s", np.zeros((7, 3, 4)))
    edit(scout, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    edit(outline, Modality="RTSTRUCT")
    scan = read_dicom([scout, outline, *files])
    assert (scan.voxels.shape, set(scan.left_out)) == ((1, 4, 3, 5), {scout, outline})
    with pytest.raises(Unreadable, match="no volume"):
        read_dicom([scout, files[0]])


def test_monochrome1_is_turned_over_unless_it_is_in_hounsfield_units(tmp_path):
    files = write_series(tmp_path / "s", 2.0 * np.arange(24).reshape(2, 3, 4))
    usual = read_dicom(files).voxels
    for modality, expected in (("CT", usual), ("MR", 46 - usual)):
        for path in files:
            edit(path, PhotometricInterpretation="MONOCHROME1", Modality=modality)
        assert np.array_equal(read_dicom(files).voxels, expected)


def test_an_enhanced_file_reads_like_its_slices(tmp_path):
    def group(**sequences):
        made = pydicom.Dataset()
        for name, values in sequences.items():
            (item := pydicom.Dataset()).update(values)
            setattr(made, f"{name}Sequence", [item])
        return made

    hounsfield = 2.0 * np.arange(60).reshape(5, 3, 4) - 1000
    header = pydicom.Dataset()
    header.SOPClassUID, header.Modality = pydicom.uid.EnhancedCTImageStorage, "CT"
    header.set_pixel_data(((hounsfield[::-1] + 1024) / 2).astype(np.uint16), "MONOCHROME2", 16)
    header.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientation={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
            PixelMeasures={"PixelSpacing": [0.5, 0.7]},
            PixelValueTransformation={"RescaleSlope": 2, "RescaleIntercept": -1024},
        )
    ]
    header.PerFrameFunctionalGroupsSequence = [
        group(PlanePosition={"ImagePositionPatient": [10, 20, 2.5 * n]}) for n in range(5)[::-1]
    ]
    header.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    one, many = (
        read_dicom([tmp_path / "a.dcm"]),
        read_dicom(write_series(tmp_path / "s", hounsfield)),
    )
    assert np.array_equal(one.voxels, many.voxels)
    assert np.array_equal(one.affine, many.affine)


SPOT = np.zeros((6, 6, 6), np.uint8)
SPOT[0, 1, 2] = 1
LPS = np.array([[-1.0, 0, 0, 50], [0, -1, 0, 60], [0, 0, 1, 70], [0, 0, 0, 1]])
FLIP = np.array([[-1.0, 0, 0, 5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def case(**mask):
    scan = nifti(voxels=SPOT.astype(np.float32), affine=LPS)
    return {"a/image.nii.gz": scan, "a/mask.nii.gz": nifti(**{"voxels": SPOT, **mask})}


@pytest.mark.parametrize(
    ("mask", "settings"),
    [
        ({"affine": LPS}, {}),
        ({"voxels": SPOT[::-1], "affine": LPS @ FLIP}, {}),
        ({"affine": np.diag([1e-3] * 3 + [1]) @ LPS, "unit": "meter"}, {}),
        ({}, {"mask_alignment": "array"}),
    ],
    ids=["alike", "mirrored", "in metres", "by array"],
)
def test_a_mask_is_aligned_to_its_scan(ingest, mask, settings):
    examples = ingest("volumes", case(**mask), **settings).examples
    assert np.array_equal(examples["mask"][0], examples["voxels"][0])


@pytest.mark.parametrize("affine", [np.eye(4), LPS + np.diag([300], 3)])
def test_a_mask_that_lies_elsewhere_is_refused(ingest, affine):
    with pytest.raises(StageworkError, match=r"mm away or is turned or mirrored.*mask_alignment"):
        ingest("volumes", case(affine=affine))


def test_a_patient_outranks_a_group_and_a_table_a_lone_mask(ingest):
    files = {f"{n:03}.nii.gz": nifti(n) for n in range(12)} | {
        "brain_mask.nii.gz": nifti(voxels=SPOT)
    }
    rows = "".join(f"{n},{n % 2},week{n % 3},P{n // 3}\n" for n in range(12))
    found = ingest("volumes", files | {"labels.csv": f"id,label,group,patient\n{rows}"})
    assert list(found.skipped) == ["brain_mask.nii.gz"]
    patients = [{int(name[:3]) // 3 for name in own} for own in found.splits().values()]
    assert sum(map(len, patients)) == 4


def test_one_patient_id_for_all_series_is_named_as_the_cause(ingest, tmp_path):
    files = {"labels.csv": table(6, header="patient,label", row="P{n},{label}")}
    for n in range(6):
        for path in write_series(
            tmp_path / f"P{n}/study/series", np.full((2, 3, 4), 2 * n), "ANON"
        ):
            files[str(path.relative_to(tmp_path))] = path.read_bytes()
    assert len(ingest("volumes", files).splits()) == 3
    files["labels.csv"] = files["labels.csv"].replace("patient", "series")
    with pytest.raises(StageworkError, match=r"1 group.*DICOM PatientID"):
        ingest("volumes", files).splits()
    assert len(ingest("volumes", files, group="none").splits()) == 3
