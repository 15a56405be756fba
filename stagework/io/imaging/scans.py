"""Scans, turned so that their axes run right, forward and up; and NIfTI files."""

import gzip
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stagework.core.errors import Unreadable

MOST_VOXELS = 2_000_000_000
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class Scan:
    voxels: np.ndarray  # (channels, x, y, z)
    spacing: np.ndarray  # in millimetres, for x, y and z
    affine: np.ndarray  # of the file's own axes
    patient: str = ""
    is_ct: bool | None = None  # None if the file does not say
    corners: np.ndarray = field(default_factory=lambda: np.zeros((4, 3)))  # four, in millimetres
    notes: list[str] = field(default_factory=list)  # what was done to it, or assumed
    left_out: dict[Path, str] = field(default_factory=dict)  # files beside its own, and why


def check_size(shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MOST_VOXELS:
        sides = " x ".join(map(str, shape))
        raise Unreadable(f"it has {sides} voxels, above the limit of {MOST_VOXELS:,}")


def upright(voxels: np.ndarray, affine: np.ndarray, unit: float = 1.0) -> Scan:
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
    to_world = affine @ orientations.inv_ornt_aff(order, voxels.shape[:3])
    ends = np.vstack([np.zeros(3), np.diag(np.array(turned.shape[:3]) - 1)])
    corners = unit * (ends @ to_world[:3, :3].T + to_world[:3, 3])
    values = np.ascontiguousarray(np.moveaxis(turned, 3, 0), np.float32)
    return Scan(values, spacing, affine, corners=corners)


def read_nifti(path: Path, like: Scan | None = None) -> Scan:
    """With `like`, its array is taken to lie as that scan's does, whatever its own header says."""
    import nibabel

    logging.getLogger("nibabel").setLevel(logging.CRITICAL)
    try:
        image = nibabel.load(path)
        check_size(image.shape)
        voxels = image.get_fdata(dtype=np.float32)
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # nibabel's errors share no base
        raise Unreadable(f"it is not a whole NIfTI file ({type(error).__name__})") from None
    if voxels.ndim < 3:
        raise Unreadable(f"it has {voxels.ndim} axes, and a volume has three")
    if like is None:
        return upright(voxels, image.affine, unit)
    return replace(upright(voxels, like.affine), spacing=like.spacing, corners=like.corners)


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
