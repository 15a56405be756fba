"""NIfTI files and DICOM series, turned so that the axes run right, forward and up."""

import gzip
import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable

_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class Scan:
    voxels: np.ndarray  # (channels, x, y, z)
    spacing: np.ndarray  # in millimetres, for x, y and z
    affine: np.ndarray  # of the file's own axes
    patient: str = ""
    is_ct: bool | None = None  # None if the file does not say


def _turned(voxels: np.ndarray, affine: np.ndarray, unit: float = 1.0, **more: Any) -> Scan:
    from nibabel import orientations

    if not np.isfinite(voxels).all():
        raise Unreadable(
            f"it has {np.count_nonzero(~np.isfinite(voxels)):,} NaN or infinite voxels"
        )
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise Unreadable("its header gives no usable orientation and spacing")
    order = orientations.io_orientation(affine)
    spacing = np.empty(3)
    spacing[order[:, 0].astype(int)] = unit * np.linalg.norm(affine[:3, :3], axis=0)
    turned = orientations.apply_orientation(voxels.reshape(*voxels.shape[:3], -1), order)
    return Scan(
        np.ascontiguousarray(np.moveaxis(turned, 3, 0), np.float32), spacing, affine, **more
    )


def read_nifti(path: Path) -> Scan:
    import nibabel

    logging.getLogger("nibabel").setLevel(logging.CRITICAL)
    try:
        image = nibabel.load(path)
        voxels = image.get_fdata(dtype=np.float32)
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    except Exception as error:  # nibabel's errors share no base
        raise Unreadable(f"it is not a whole NIfTI file ({type(error).__name__})") from None
    if voxels.ndim < 3:
        raise Unreadable(f"it has {voxels.ndim} axes, and a volume has three")
    return _turned(voxels, image.affine, unit)


def write_nifti(path: Path, values: np.ndarray, affine: np.ndarray) -> None:
    """Write a reoriented (x, y, z) array in the orientation of the scan's original file."""
    import nibabel
    from nibabel import orientations

    back = orientations.ornt_transform(
        orientations.axcodes2ornt("RAS"), orientations.io_orientation(affine)
    )
    image = nibabel.Nifti1Image(orientations.apply_orientation(values, back), affine)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(image.to_bytes(), 3, mtime=0))


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".ima"):
        return True
    with path.open("rb") as file:
        return path.name.upper() != "DICOMDIR" and file.read(132)[128:] == b"DICM"


def read_dicom(paths: Sequence[Path]) -> Scan:
    """Read one series, with a file for each slice. CT values come out in Hounsfield units."""
    import pydicom

    slices = []
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"):
                header = pydicom.dcmread(path, force=True)
                slope, intercept = (
                    float(header.get("RescaleSlope") or 1),
                    float(header.get("RescaleIntercept") or 0),
                )
                pixels = header.pixel_array.astype(np.float32) * slope + intercept
                slices.append(
                    (
                        np.array(header.ImagePositionPatient, float),
                        pixels,
                        header.get("SeriesInstanceUID"),
                    )
                )
                along_row, along_column = np.array(header.ImageOrientationPatient, float).reshape(
                    2, 3
                )
                between_rows, between_columns = map(float, header.PixelSpacing)
        except Exception as error:  # pydicom's errors share no base
            raise Unreadable(
                f"the slice {path.name} cannot be read ({' '.join(str(error).split())[:150]})"
            ) from None
    if len({(series, pixels.shape) for _, pixels, series in slices}) > 1:
        raise Unreadable("its folder holds several series; give each a folder")
    if len(slices) < 2 or slices[0][1].ndim != 2:
        raise Unreadable("a series needs two or more files, each with one grey slice")

    normal = np.cross(along_row, along_column)
    slices.sort(key=lambda entry: entry[0] @ normal)
    heights = np.array([position @ normal for position, *_ in slices])
    gaps = np.diff(heights)
    if gaps.min() < 1e-3:
        raise Unreadable(f"two slices lie at {heights[gaps.argmin()]:g} mm")
    if gaps.max() > 1.4 * gaps.min():
        raise Unreadable(
            f"a slice is missing between {heights[gaps.argmax()]:g} and "
            f"{heights[gaps.argmax() + 1]:g} mm"
        )
    affine = np.eye(4)
    step = (slices[-1][0] - slices[0][0]) / (len(slices) - 1)
    affine[:3] = np.stack(
        [along_row * between_columns, along_column * between_rows, step, slices[0][0]], 1
    )
    voxels = np.stack([pixels.T for _, pixels, _ in slices], 2)
    return _turned(
        voxels,
        _LPS_TO_RAS @ affine,
        patient=str(header.get("PatientID", "")),
        is_ct=header.get("Modality") == "CT",
    )
