"""Read and write scan files. Scans are reoriented to RAS: right, anterior, superior."""

import gzip
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stagework.core.errors import Unreadable

MOST_VOXELS = 2_000_000_000
SCAN_ENDING = re.compile(r"(?i)\.(nii(\.gz)?|nrrd|nhdr|mha|mhd)$")
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_PLANES = 16  # converted at a time, so that a large scan is never copied whole


@dataclass(frozen=True)
class Scan:
    voxels: np.ndarray  # (channels, x, y, z)
    spacing: np.ndarray  # in millimetres, for x, y and z
    affine: np.ndarray  # of the file's own axes
    patient: str = ""
    is_ct: dict[int, bool] = field(default_factory=dict)  # for the channels whose files say
    corners: np.ndarray = field(default_factory=lambda: np.zeros((4, 3)))  # four, in millimetres
    notes: list[str] = field(default_factory=list)  # what was done to it, or assumed
    left_out: dict[Path, str] = field(default_factory=dict)  # files beside it, and why


class Stored(NamedTuple):
    """An array as its file has it."""

    voxels: np.ndarray  # (x, y, z), and then any channels
    affine: np.ndarray
    unit: float = 1.0  # in millimetres
    slope: float = 1.0
    intercept: float = 0.0


def check_size(shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MOST_VOXELS:
        sides = " x ".join(map(str, shape))
        raise Unreadable(f"it has {sides} voxels, above the limit of {MOST_VOXELS:,}")


def upright(stored: Stored, is_mask: bool = False) -> Scan:
    from nibabel import orientations

    voxels, affine, unit = stored[:3]
    if voxels.ndim < 3:
        raise Unreadable(f"it has {voxels.ndim} axes, and a volume has three")
    if voxels.dtype.kind not in "uifb":
        raise Unreadable("its voxels are colours or complex numbers")
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise Unreadable("its header gives no usable orientation and spacing")
    order = orientations.io_orientation(affine)
    spacing = np.empty(3)
    spacing[order[:, 0].astype(int)] = unit * np.linalg.norm(affine[:3, :3], axis=0)
    turned = orientations.apply_orientation(voxels.reshape(*voxels.shape[:3], -1), order)
    to_world = affine @ orientations.inv_ornt_aff(order, voxels.shape[:3])
    ends = np.vstack([np.zeros(3), np.diag(np.array(turned.shape[:3]) - 1)])
    corners = unit * (ends @ to_world[:3, :3].T + to_world[:3, 3])
    values = _converted(np.moveaxis(turned, 3, 0), stored, is_mask)
    return Scan(values, spacing, affine, corners=corners)


def _converted(turned: np.ndarray, stored: Stored, is_mask: bool) -> np.ndarray:
    values, broken = np.empty(turned.shape, np.uint8 if is_mask else np.float32), 0
    for start in range(0, turned.shape[1], _PLANES):
        slab = turned[:, start : start + _PLANES]
        if (stored.slope, stored.intercept) != (1, 0):
            slab = slab * np.float64(stored.slope) + stored.intercept
        with np.errstate(over="ignore"):
            slab = slab.astype(np.float32)
        broken += int(slab.size - np.count_nonzero(np.isfinite(slab)))
        if not broken:
            values[:, start : start + _PLANES] = _whole_numbers(slab) if is_mask else slab
    if broken:
        raise Unreadable(f"it has {broken:,} NaN or infinite voxels")
    return values


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    whole = np.rint(values)
    if np.abs(whole - values).max() > 0.01 or whole.min() < 0 or whole.max() > 255:
        raise Unreadable("it must hold whole numbers from 0 to 255")
    return whole


def read_scan(path: Path, like: Scan | None = None, is_mask: bool = False) -> Scan:
    """Reorient to RAS. With `like`, use that scan's orientation and ignore the header's."""
    is_nifti = path.name.lower().endswith((".nii", ".nii.gz"))
    try:
        stored = _nifti(path) if is_nifti else _through_itk(path)
    except (Unreadable, MemoryError, ImportError):
        raise
    except Exception as error:  # these libraries' errors share no base
        kind = "NIfTI" if is_nifti else path.suffix[1:].upper()
        lack = ", or the data file that it names is not there" * (kind in ("MHD", "NHDR"))
        raise Unreadable(f"it is not a whole {kind} file{lack} ({type(error).__name__})") from None
    if like is None:
        return upright(stored, is_mask)
    scan = upright(stored._replace(affine=like.affine), is_mask)
    return replace(scan, spacing=like.spacing, corners=like.corners)


def _nifti(path: Path) -> Stored:
    import nibabel

    logging.getLogger("nibabel").setLevel(logging.CRITICAL)
    image = nibabel.load(path)
    check_size(image.shape)
    unit, data = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0), image.dataobj
    return Stored(np.asarray(data.get_unscaled()), image.affine, unit, data.slope, data.inter)


def _through_itk(path: Path) -> Stored:
    import SimpleITK

    str(path).encode()  # on a name that is not UTF-8, SimpleITK would end the process
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size((*reader.GetSize(), reader.GetNumberOfComponents()))
    image, affine = reader.Execute(), np.eye(4)
    if (axes := image.GetDimension()) < 3:
        raise Unreadable(f"it has {axes} axes, and a volume has three")
    steps = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    affine[:3, :3], affine[:3, 3] = steps[:3, :3], image.GetOrigin()[:3]
    voxels = SimpleITK.GetArrayFromImage(image)  # its axes run z, y, x
    return Stored(np.moveaxis(voxels, range(axes), range(axes)[::-1]), LPS_TO_RAS @ affine)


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
