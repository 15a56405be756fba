"""Write a `Dataset`'s images and scans as files."""

from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.inputs.image.writing import write_image
from stagework.inputs.volume.scans import write_nifti
from stagework.sources.datasets import Item, entry, table_row


def write_image_item(item: Item, start: Path) -> dict[str, Any]:
    return table_row(item, write_image(entry(item, "image", "img"), start))


def write_scan_item(item: Item, start: Path) -> dict[str, Any]:
    voxels = np.asarray(entry(item, "image", "volume"), np.float32)
    if voxels.ndim not in (3, 4):
        raise Unreadable(f"its shape {list(voxels.shape)} is not (channels, x, y, z) or (x, y, z)")
    affine = np.diag([*item.pop("spacing", (1, 1, 1)), 1.0])
    file = start.with_suffix(".nii.gz")
    write_nifti(file, np.moveaxis(voxels, 0, 3) if voxels.ndim == 4 else voxels, affine)
    truth: Any = item.get("mask", item.get("label", ""))
    if np.ndim(truth) < 3:
        return table_row(item, file)
    mask = np.asarray(truth, np.float32)
    mask = mask[0] if mask.ndim == 4 and len(mask) == 1 else mask
    write_nifti(start.with_name(f"{start.name}_mask.nii.gz"), mask, affine)
    return table_row({"group": item["group"]}, file) if "group" in item else {}
