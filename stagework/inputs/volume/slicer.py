"""Read what the header of a 3D Slicer segmentation (`.seg.nrrd`) declares."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stagework.inputs.volume.scans import Scan


class Segment(NamedTuple):
    name: str
    layer: int
    value: int


def segments_of(path: Path) -> list[Segment]:
    """List the file's segments. Any other file has none."""
    if path.suffix.lower() != ".nrrd":
        return []
    import SimpleITK

    with suppress(RuntimeError, ValueError):  # reading its voxels will name the fault
        str(path).encode()  # on a name that is not UTF-8, SimpleITK would end the process
        reader = SimpleITK.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        named = (re.fullmatch(r"Segment(\d+)_Name", key) for key in header)
        return [  # before version 4.11, each segment had a layer of its own
            Segment(
                header[f"Segment{number}_Name"].strip(),
                int(header.get(f"Segment{number}_Layer", number)),
                int(header.get(f"Segment{number}_LabelValue", 1)),
            )
            for number in sorted(int(match[1]) for match in named if match)
        ]
    return []


def uncropped(mask: Scan, scan: Scan) -> Scan:
    """Put a mask that is cropped to its extent on the scan's grid, if it lies on that."""
    shape, size = np.array(scan.voxels.shape[1:]), np.array(mask.voxels.shape[1:])
    if (shape == size).all() or shape.min() < 2:
        return mask
    steps = (scan.corners[1:] - scan.corners[0]) / (shape - 1)[:, None]
    places = (mask.corners - scan.corners[0]) @ np.linalg.inv(steps)
    start = np.rint(places[0]).astype(int)
    is_on_grid = np.allclose(places, start + np.vstack([np.zeros(3), np.diag(size - 1)]), atol=0.1)
    if not is_on_grid or start.min() < 0 or (start + size > shape).any():
        return mask
    voxels = np.pad(mask.voxels, [(0, 0), *zip(start, shape - start - size, strict=True)])
    return replace(mask, voxels=voxels, spacing=scan.spacing, corners=scan.corners)
