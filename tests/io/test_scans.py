import nibabel
import numpy as np
import pydicom
import pytest

from stagework.core.errors import Unreadable
from stagework.io.imaging.scans import read_dicom, read_nifti, write_nifti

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
    scan = read_nifti(tmp_path / "a.nii")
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
    assert (scan.patient, scan.is_ct) == ("P1", True)


def test_a_missing_or_cut_slice_is_named(tmp_path):
    files = write_series(tmp_path / "s", np.zeros((5, 3, 4)))
    with pytest.raises(Unreadable, match=r"missing between 2\.5 and 7\.5 mm"):
        read_dicom(files[:2] + files[3:])
    files[1].write_bytes(files[1].read_bytes()[:-9])
    with pytest.raises(Unreadable, match="the slice IM7"):
        read_dicom(files)
