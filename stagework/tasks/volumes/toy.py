"""Small generated scans in the Decathlon's layout: a bright ball and a dark one, in noise."""

from pathlib import Path

import numpy as np

from stagework.core.files import write_json
from stagework.io.imaging.scans import write_nifti

_SCANS = 20


def write_toy(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(_SCANS):
        shape = rng.integers(14, 20, 3)
        mask = np.zeros(shape, np.uint8)
        for label, along in ((1, 0.3), (2, 0.7)):
            centre = shape * [along, 0.5, 0.5] + rng.uniform(-1, 1, 3)
            mask[
                np.linalg.norm(np.moveaxis(np.indices(mask.shape), 0, 3) - centre, axis=3)
                < rng.uniform(3, 4)
            ] = label
        voxels = np.array([100, 160, 40])[mask] + rng.normal(0, 15, shape)
        for kind, values in (("imagesTr", voxels.astype(np.float32)), ("labelsTr", mask)):
            write_nifti(folder / kind / f"scan_{number + 1:02}.nii.gz", values, np.eye(4))
    write_json(folder / "dataset.json", {"labels": {"0": "background", "1": "bright", "2": "dark"}})
