"""Finding a source's scans and masks, and reading one case."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from stagework.core.errors import Unreadable
from stagework.io.imaging.scans import Scan, is_dicom, read_dicom, read_nifti
from stagework.io.sources.files import Source

_IMAGE_FOLDER = re.compile(r"(?<![^/])images?(?=(Tr|Ts)?/)", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(?<![^/])(labels?|masks?)(?=(Tr|Ts)?/)", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[-_](mask|seg|label)$", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    name: str  # a NIfTI file, or a DICOM series' folder
    files: list[Path]
    mask: Path | None = None
    needs_mask: bool = False


def stem(name: str) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", name, flags=re.IGNORECASE)


def find_scans(source: Source) -> tuple[dict[str, list[Path]], dict[str, tuple[str, Path]]]:
    """The scans' files by name, and the masks' names and files by pairing key."""
    scans, masks = defaultdict(list), {}
    for file in source.files:
        if file.ending == ".nii" and (
            _MASK_FOLDER.search(file.name) or _MASK_SUFFIX.search(stem(file.name))
        ):
            masks[_MASK_SUFFIX.sub("", _MASK_FOLDER.sub("", stem(file.name))).lower()] = (
                file.name,
                file.path,
            )
        elif file.ending == ".nii":
            scans[file.name].append(file.path)
        elif file.path.is_file() and is_dicom(file.path):
            scans[str(PurePosixPath(file.name).parent)].append(file.path)
    return scans, masks


def pairing_keys(name: str) -> list[str]:
    key = _IMAGE_FOLDER.sub("", stem(name)).lower()
    return [key, key.removesuffix("_0000")]  # nnU-Net numbers the channels


def read_case(case: Case) -> tuple[Scan, np.ndarray | None]:
    if case.needs_mask and case.mask is None:
        raise Unreadable("it has no mask")
    scan = read_nifti(case.files[0]) if stem(case.name) != case.name else read_dicom(case.files)
    if case.mask is None:
        return scan, None
    try:
        mask = read_nifti(case.mask)
    except Unreadable as error:
        raise Unreadable(f"its mask cannot be used: {error}") from None
    if mask.voxels.shape != (1, *scan.voxels.shape[1:]):
        raise Unreadable(
            f"its mask has the shape {mask.voxels.shape[1:]}, and it has {scan.voxels.shape[1:]}"
        )
    if not np.allclose(mask.spacing, scan.spacing, rtol=0.01):
        raise Unreadable(
            f"its mask has the spacing {mask.spacing.round(2)}, and it has {scan.spacing.round(2)}"
        )
    labels = np.rint(mask.voxels[0])
    if np.abs(labels - mask.voxels[0]).max() > 0.01 or labels.min() < 0 or labels.max() > 255:
        raise Unreadable("its mask must hold whole numbers from 0 to 255")
    return scan, labels.astype(np.uint8)


def mask_name(scan: str) -> str:
    """The name of the file that a scan's predicted mask is written to."""
    return ("series" if stem(scan) in ("", ".") else stem(scan)) + ".nii.gz"
