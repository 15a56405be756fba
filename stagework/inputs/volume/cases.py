"""Read one case: its channels as one scan, and its masks as one mask."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.volume.dicom import read_dicom
from stagework.inputs.volume.scans import SCAN_ENDING, Scan, read_scan
from stagework.inputs.volume.slicer import segments_of, uncropped
from stagework.sources.files import SourceFile

_VALUES_OF_A_MASK = 8
_BY_ARRAY = "if their arrays agree, set tasks.volumes.ingest.mask_alignment to array"


@dataclass(frozen=True)
class Case:
    name: str  # a file, a DICOM series' folder, or what its channels' names have in common
    channels: dict[str, list[SourceFile]]  # the name is empty if one scan holds them all
    masks: dict[str, SourceFile] = field(default_factory=dict)  # likewise, by structure

    @property
    def segments(self) -> list[str]:
        """The structures that its masks' headers name."""
        return [segment.name for file in self.masks.values() for segment in segments_of(file.path)]

    @property
    def files(self) -> list[SourceFile]:
        return [file for files in self.channels.values() for file in files]


def read_case(
    case: Case, by_array: bool = False, structures: Mapping[str, int] | None = None
) -> tuple[Scan, np.ndarray | None]:
    """Read the scan and its mask. `structures` maps lower-case names to mask values."""
    scan = _stacked(case.channels)
    if not case.masks:
        return scan, None
    if not structures:
        return scan, _read_mask(scan, next(iter(case.masks.values())), "its mask", by_array)[0]
    return scan, _joined(scan, case.masks, structures, by_array)


@contextmanager
def _about(part: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Unreadable(f"{part} cannot be used: {error}") from None


def _read_channel(files: list[SourceFile]) -> Scan:
    paths = [file.path for file in files]
    return read_scan(paths[0]) if SCAN_ENDING.search(files[0].name) else read_dicom(paths)


def _stacked(channels: dict[str, list[SourceFile]]) -> Scan:
    if "" in channels:
        return _read_channel(channels[""])
    scans: list[Scan] = []
    for name, files in channels.items():
        if not files:
            raise Unreadable(f"it has no file for the channel {name}")
        with _about(f"its channel {name}"):
            scans.append(scan := _read_channel(files))
        if len(scan.voxels) > 1:
            raise Unreadable(f"the file of its channel {name} holds {len(scan.voxels)} volumes")
        if 1 < len(np.unique(scan.voxels.ravel()[::7])) <= _VALUES_OF_A_MASK:
            _note(scan, f"the channel {name} looks like a mask. If so, set ingest.channels.")
        if difference := _difference(scan, scans[0]):
            raise Unreadable(f"its channel {name} {difference}; resample them to one grid")
    return replace(
        scans[0],
        voxels=np.concatenate([scan.voxels for scan in scans]),
        is_ct={index: scan.is_ct[0] for index, scan in enumerate(scans) if scan.is_ct},
        notes=list(dict.fromkeys(note for scan in scans for note in scan.notes)),
        left_out={path: why for scan in scans for path, why in scan.left_out.items()},
    )


def _difference(part: Scan, scan: Scan) -> str | None:
    """Describe how the part's grid differs from the scan's."""
    if part.voxels.shape[1:] != scan.voxels.shape[1:]:
        return f"has the shape {part.voxels.shape[1:]}, and it has {scan.voxels.shape[1:]}"
    if not np.allclose(part.spacing, scan.spacing, rtol=0.01):
        return f"has the spacing {part.spacing.round(2)}, and it has {scan.spacing.round(2)}"
    apart = np.linalg.norm(part.corners - scan.corners, axis=1).max()
    if apart > 0.5 * scan.spacing.min():
        return f"lies {apart:.0f} mm away or is turned or mirrored, by their headers"
    return None


def _read_mask(
    scan: Scan, file: SourceFile, called: str, by_array: bool, layers: int = 1
) -> np.ndarray:
    """Read the mask's layers, on the scan's grid."""
    with _about(called):
        mask = read_scan(file.path, scan if by_array else None, is_mask=True)
    if len(mask.voxels) != layers:
        raise Unreadable(f"{called} holds {len(mask.voxels)} volumes, and should hold {layers}")
    mask = uncropped(mask, scan) if not by_array and segments_of(file.path) else mask
    # A mask that was saved without an origin has only one reading if its axes are the scan's.
    same_axes = np.allclose(mask.affine[:3, :3], scan.affine[:3, :3], rtol=0.01, atol=1e-3)
    if same_axes and not mask.affine[:3, 3].any() and _difference(mask, scan):
        mask = replace(mask, corners=scan.corners)
        _note(scan, "the mask's header has no origin, so it is given the scan's.")
    if difference := _difference(mask, scan):
        raise Unreadable(f"{called} {difference}" + ("" if by_array else f"; {_BY_ARRAY}"))
    return mask.voxels


def _outlines(
    scan: Scan, files: dict[str, SourceFile], by_array: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each structure's name and voxels, from a file of its own or from a segment."""
    for name, file in files.items():
        if segments := segments_of(file.path):
            count = max(segment.layer for segment in segments) + 1
            layers = _read_mask(scan, file, "its segmentation", by_array, count)
            yield from ((own, layers[layer] == value) for own, layer, value in segments)
            continue
        if not name:
            raise Unreadable("it has one mask, and other cases name each structure")
        (mask,) = _read_mask(scan, file, f"its mask of {name}", by_array)
        if len(values := mask[mask > 0]) and values.min() < values.max():
            raise Unreadable(f"its mask of {name} has several values beside 0, and should have one")
        yield name, mask > 0


def _joined(
    scan: Scan, files: dict[str, SourceFile], structures: Mapping[str, int], by_array: bool
) -> np.ndarray:
    """Join the structures' masks. The smaller wins an overlap, as a tumour does in its organ."""
    joined = np.zeros(scan.voxels.shape[1:], np.uint8)
    sizes = np.zeros(256, np.int64)
    outlined = set()
    for name, inside in _outlines(scan, files, by_array):
        outlined.add(value := structures[name.lower()])
        earlier, sizes[value] = joined[inside], np.count_nonzero(inside)
        if earlier.any():
            _note(scan, "some structures overlap, and there the smaller one is kept.")
        is_kept = (sizes > 0) & (sizes <= sizes[value])
        joined[inside] = np.where(is_kept[earlier], earlier, value)
    if len(outlined) < len(structures):
        _note(scan, "a structure has no file or segment, so it counts in no loss or measure.")
    return joined


def _note(scan: Scan, note: str) -> None:
    if note not in scan.notes:
        scan.notes.append(note)
