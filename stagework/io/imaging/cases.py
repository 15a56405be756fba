"""Finding a source's scans and masks, and reading one case."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stagework.core.errors import Unreadable
from stagework.io.imaging.dicom import is_dicom, is_multi_frame, is_slice, read_dicom
from stagework.io.imaging.scans import Scan, read_nifti
from stagework.io.sources.files import Source, SourceFile

UNSUPPORTED = (".nrrd", ".nhdr", ".mha", ".mhd", ".hdr", ".mgz", ".mgh", ".mnc", ".par")
_IMAGE_FOLDER = re.compile(r"(?<![^/])images?(?=(Tr|Ts)?/)", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(?<![^/])(labels?|masks?)(?=(Tr|Ts)?/)", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"([-_]|(?<=/))(mask|seg|label|segmentation)$", re.IGNORECASE)
_IMAGE_SUFFIX = re.compile(r"([-_]|(?<=/))(image|imaging|img|scan)$", re.IGNORECASE)
_NAMING_RULE = (
    "The mask of a.nii is a_mask.nii, that of imagesTr/a.nii is labelsTr/a.nii, and that of "
    "a/image.nii is a/mask.nii; a file for each channel is not supported. Without masks, a table "
    "of paths and labels is needed"
)
_BY_ARRAY = "if their arrays agree, set tasks.volumes.ingest.mask_alignment to array"


@dataclass(frozen=True)
class Case:
    name: str  # a file, or a DICOM series' folder
    files: list[SourceFile]
    mask: SourceFile | None = None
    needs_mask: bool = False


def stem(name: str) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", name, flags=re.IGNORECASE)


def find_scans(source: Source) -> tuple[dict[str, list[SourceFile]], list[SourceFile]]:
    """The scans' files by name, and the masks."""
    scans, folders, masks = {}, defaultdict(list), []
    for file in source.files:
        if file.ending != ".nii":
            if is_dicom(file.path):
                folders[posixpath.dirname(file.name) or "."].append(file)
        elif _MASK_FOLDER.search(file.name) or _MASK_SUFFIX.search(stem(file.name)):
            masks.append(file)
        else:
            scans[file.name] = [file]
    for folder, files in folders.items():
        if len(folders) > 1 and not any(is_slice(file.path) for file in files):
            continue  # such as a folder of scouts, or an RTSTRUCT's
        if len(files) > 1 and is_multi_frame(files[0].path):  # each is a scan of its own
            scans |= {file.name: [file] for file in files}
        else:
            scans[folder] = files
    first_files = sorted(scans, key=lambda name: scans[name][0].name)
    return {name: scans[name] for name in first_files}, masks


def pair_masks(scans: dict[str, list[SourceFile]], masks: list[SourceFile]) -> list[Case]:
    free = {
        _MASK_SUFFIX.sub("", _MASK_FOLDER.sub("", stem(own.name))).lower(): own for own in masks
    }
    cases = []
    for name, files in scans.items():
        key = _IMAGE_FOLDER.sub("", stem(name)).lower()
        keys = (key, key.removesuffix("_0000"), _IMAGE_SUFFIX.sub("", key))  # nnU-Net's channel
        mask = next((free.pop(own) for own in keys if own in free), None)
        cases.append(Case(name, files, mask, needs_mask=True))
    return cases


def read_case(case: Case, by_array: bool = False) -> tuple[Scan, np.ndarray | None]:
    if case.needs_mask and case.mask is None:
        raise Unreadable(f"it has no mask. {_NAMING_RULE}")
    paths = [file.path for file in case.files]
    scan = read_nifti(paths[0]) if stem(case.name) != case.name else read_dicom(paths)
    return (scan, None) if case.mask is None else _with_mask(scan, case.mask.path, by_array)


def _with_mask(scan: Scan, path: Path, by_array: bool) -> tuple[Scan, np.ndarray]:
    try:
        mask = read_nifti(path, scan if by_array else None)
    except Unreadable as error:
        raise Unreadable(f"its mask cannot be used: {error}") from None
    if mask.voxels.shape != (1, *scan.voxels.shape[1:]):
        raise Unreadable(
            f"its mask has the shape {mask.voxels.shape[1:]}, and it has {scan.voxels.shape[1:]}"
            + ("" if by_array else f"; {_BY_ARRAY}")
        )
    if not np.allclose(mask.spacing, scan.spacing, rtol=0.01):
        raise Unreadable(
            f"its mask has the spacing {mask.spacing.round(2)}, and it has "
            f"{scan.spacing.round(2)}; {_BY_ARRAY}"
        )
    apart = np.linalg.norm(mask.corners - scan.corners, axis=1).max()
    if apart > 0.5 * scan.spacing.min():
        # A mask that was saved without an origin has only one reading if its axes are the scan's.
        same_axes = np.allclose(mask.affine[:3, :3], scan.affine[:3, :3], rtol=0.01, atol=1e-3)
        if mask.affine[:3, 3].any() or not same_axes:
            raise Unreadable(
                f"by their headers, its mask lies {apart:.0f} mm away or is turned or mirrored; "
                + _BY_ARRAY
            )
        scan = replace(scan, notes=["the mask's header has no origin, so it is given the scan's."])
    labels = np.rint(mask.voxels[0])
    if np.abs(labels - mask.voxels[0]).max() > 0.01 or labels.min() < 0 or labels.max() > 255:
        raise Unreadable("its mask must hold whole numbers from 0 to 255")
    return scan, labels.astype(np.uint8)


def mask_name(scan: str) -> str:
    """The name of the file that a scan's predicted mask is written to."""
    return ("series" if stem(scan) in ("", ".") else stem(scan)) + ".nii.gz"
