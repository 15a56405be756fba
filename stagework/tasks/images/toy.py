"""Small generated pictures, in a folder for each class. Each class has a pattern of its own."""

from pathlib import Path

import numpy as np
from PIL import Image

_SIDE = 24


def write_toy(folder: Path, classes: int, images: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(classes):
        half = rng.uniform(40, 215, (4, 2))
        pattern = np.hstack([half, half[:, ::-1]]).repeat(_SIDE // 4, 0).repeat(_SIDE // 4, 1)
        (folder / f"pattern_{number + 1:02}").mkdir()
        for index in range(images):
            moved = np.roll(pattern, rng.integers(-2, 3, 2), (0, 1))
            pixels = (moved + rng.normal(0, 20, moved.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(
                folder / f"pattern_{number + 1:02}" / f"{index + 1:02}.png"
            )
