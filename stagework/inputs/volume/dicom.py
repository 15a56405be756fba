"""Read a DICOM series as an evenly spaced volume. CT values come out in Hounsfield units."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.volume.scans import LPS_TO_RAS, Scan, Stored, check_size, upright

_NOT_SLICES = {"RTSTRUCT", "RTPLAN", "RTDOSE", "RTRECORD", "SEG", "SR", "PR", "KO", "REG", "DOC"}
_MOST_SCOUTS = 3
_THICKEST = 12.0  # millimetres. Beside thinner slices, a wider gap is a hole


@dataclass(frozen=True)
class _Slice:
    path: Path
    header: Any
    position: np.ndarray
    axes: np.ndarray  # along a row, and along a column
    spacing: tuple[float, ...]  # between rows, and between columns
    pixels: np.ndarray

    def is_like(self, other: "_Slice") -> bool:
        return (
            self.header.get("SeriesInstanceUID") == other.header.get("SeriesInstanceUID")
            and self.pixels.shape == other.pixels.shape
            and np.allclose(self.axes, other.axes, atol=0.01)
            and np.allclose(self.spacing, other.spacing, rtol=0.01)
        )


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".ima"):
        return True
    with path.open("rb") as file:
        return path.name.upper() != "DICOMDIR" and file.read(132)[128:] == b"DICM"


def is_multi_frame(path: Path) -> bool:
    import pydicom

    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # reading names the fault
        header = pydicom.dcmread(path, force=True, specific_tags=["NumberOfFrames", "Modality"])
        return int(header.NumberOfFrames) > 1 and header.get("Modality") not in _NOT_SLICES
    return False


def is_slice(path: Path) -> bool:
    import pydicom

    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # reading names the fault
        return not _why_no_slice(pydicom.dcmread(path, force=True, stop_before_pixels=True))
    return True


def _why_no_slice(header: Any) -> str | None:
    if header.get("Modality") in _NOT_SLICES:
        return f"it is a DICOM {header.Modality} object, not a slice"
    kinds = set(header.get("ImageType") or ())
    is_placed = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    if kinds & {"LOCALIZER", "SCREEN SAVE"} or ("SECONDARY" in kinds and not is_placed):
        return "it is a scout or a screenshot, not a slice"
    return None


def _attribute(header: Any, frame: int, sequence: str, name: str) -> Any:
    """Look up an attribute: in an enhanced file's frame or shared groups, or at the top level."""
    groups = [
        *header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *header.get("SharedFunctionalGroupsSequence", []),
    ]
    holders = [*(item for group in groups for item in group.get(sequence, [])), header]
    return next((holder.get(name) for holder in holders if holder.get(name) is not None), None)


def _slices(path: Path, header: Any) -> Iterator[_Slice]:
    frames = int(header.get("NumberOfFrames") or 1)
    check_size((frames, header.Rows, header.Columns))
    if header.get("SamplesPerPixel", 1) != 1:
        raise Unreadable("it is in colour")
    if frames > 1 and "PerFrameFunctionalGroupsSequence" not in header:
        raise Unreadable("it does not say where its frames lie")
    stored = header.pixel_array.reshape(frames, header.Rows, header.Columns)
    del header.PixelData
    for frame, pixels in enumerate(stored):
        slope, intercept = (
            _attribute(header, frame, "PixelValueTransformationSequence", name)
            for name in ("RescaleSlope", "RescaleIntercept")
        )
        axes = _attribute(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        spacing = _attribute(header, frame, "PixelMeasuresSequence", "PixelSpacing")
        position = _attribute(header, frame, "PlanePositionSequence", "ImagePositionPatient")
        if None in (axes, spacing, position):
            raise Unreadable("it does not say where it lies")
        yield _Slice(
            path,
            header,
            np.array(position, float).reshape(3),
            np.array(axes, float).reshape(2, 3),
            (float(spacing[0]), float(spacing[1])),
            pixels.astype(np.float32) * float(slope or 1) + float(intercept or 0),
        )


def _series(paths: Sequence[Path]) -> tuple[list[_Slice], dict[Path, str]]:
    """Return the slices of the one series among the files, and the files that are not in it."""
    import pydicom

    kinds: list[list[_Slice]] = []
    left_out = {}
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"):
                header = pydicom.dcmread(path, force=True)
                if reason := _why_no_slice(header):
                    left_out[path] = reason
                else:
                    for plane in _slices(path, header):
                        like = next((kind for kind in kinds if plane.is_like(kind[0])), None)
                        kinds.append([plane]) if like is None else like.append(plane)
        except Exception as error:  # pydicom's errors share no base
            raise Unreadable(
                f"the slice {path.name} cannot be read ({' '.join(str(error).split())[:150]})"
            ) from None
    slices, *others = sorted(kinds, key=len, reverse=True) or [[]]
    if len(slices) < 2:
        raise Unreadable("it has no two slices of one series and orientation, so it is no volume")
    if others and len(others[0]) > min(_MOST_SCOUTS, len(slices) - 1):
        raise Unreadable("its folder holds several series or orientations; give each a folder")
    reason = "it is taken for a scout: its series, size or orientation is not the others'"
    return slices, left_out | {plane.path: reason for kind in others for plane in kind}


def read_dicom(paths: Sequence[Path]) -> Scan:
    slices, left_out = _series(paths)
    first, notes = slices[0], []
    normal = np.cross(*first.axes)
    slices.sort(key=lambda plane: plane.position @ normal)
    positions = np.array([plane.position for plane in slices])
    heights = positions @ normal
    _check_gaps(heights)
    voxels = np.stack([plane.pixels.T for plane in slices], 2)
    slices.clear()  # or the scan would be held three times
    in_plane = first.axes * np.array(first.spacing)[::-1, None]  # a step of one column, one row

    # With a tilted gantry, each slice lies a little to the side of the one before.
    offsets = (positions - positions[len(positions) // 2]) @ np.linalg.pinv(in_plane)
    if np.abs(offsets).max() > 0.5:
        voxels, positions = _shifted(voxels, offsets), positions - offsets @ in_plane
        notes.append("the gantry was tilted, so the slices are shifted onto a square grid.")
    if (
        np.abs(heights - np.linspace(heights[0], heights[-1], len(heights))).max()
        > 0.2 * np.diff(heights).min()
    ):
        voxels = _evenly_spaced(voxels, heights)
        notes.append("the spacing of the slices varies, so they are resampled to the finest.")
    is_ct = first.header.get("Modality") == "CT"
    if first.header.get("PhotometricInterpretation") == "MONOCHROME1":
        if not is_ct:
            voxels = voxels.max() + voxels.min() - voxels
        outcome = "stay in Hounsfield units" if is_ct else "are turned over, so that high is bright"
        notes.append(f"the slices are MONOCHROME1, and their values {outcome}.")

    affine = np.eye(4)
    step = (positions[-1] - positions[0]) / (voxels.shape[2] - 1)
    affine[:3] = np.stack([*in_plane, step, positions[0]], 1)
    return replace(
        upright(Stored(voxels, LPS_TO_RAS @ affine)),
        patient=str(first.header.get("PatientID", "")),
        is_ct={0: is_ct},
        notes=notes,
        left_out=left_out,
    )


def _check_gaps(heights: np.ndarray) -> None:
    gaps = np.diff(heights)
    if gaps.min() < 1e-3:
        raise Unreadable(
            f"two slices lie at {heights[gaps.argmin()]:g} mm, as in a series with several echoes "
            "or times; give each a folder"
        )
    # A change of thickness lasts, while a missing slice leaves one wide gap among narrow ones.
    neighbours = np.maximum(np.append(0, gaps[:-1]), np.append(gaps[1:], 0))
    for place in np.flatnonzero(
        ((gaps > 1.6 * neighbours) & (neighbours > 0)) | (gaps > max(_THICKEST, 1.6 * gaps.min()))
    ):
        raise Unreadable(
            f"a slice is missing between {heights[place]:g} and {heights[place + 1]:g} mm"
        )


def _shifted(voxels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    air = voxels.min()
    planes = zip(np.moveaxis(voxels, 2, 0), offsets, strict=True)
    return np.stack([ndimage.shift(plane, by, order=1, cval=air) for plane, by in planes], 2)


def _evenly_spaced(voxels: np.ndarray, heights: np.ndarray) -> np.ndarray:
    gaps = np.diff(heights)
    count = round(gaps.sum() / max(gaps.min(), np.median(gaps) / 4)) + 1
    check_size((*voxels.shape[:2], count))
    places = np.interp(np.linspace(heights[0], heights[-1], count), heights, range(len(heights)))
    below = places.astype(int).clip(max=len(heights) - 2)
    share = (places - below).astype(np.float32)
    return voxels[..., below] * (1 - share) + voxels[..., below + 1] * share
