"""Decode photos together with their masks, and write the toy set of masks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from stagework.inputs.image.files import Decoded
from stagework.inputs.input import Columns
from stagework.store.labels import joined_labels, value_counts
from stagework.store.masks import packed_mask
from stagework.supervised.images.masks.truth import Truth
from stagework.targets.image_masks.legend import Legend


@dataclass(frozen=True)
class MaskDecoder:
    read_photo: Callable[[Path], Decoded]
    legend: Legend
    max_pixels: int

    def __call__(self, job: tuple[Path, Truth]) -> tuple[Decoded, Columns]:
        """Return the photo, and its example's values that come from the mask."""
        path, truth = job
        photo = self.read_photo(path)
        mask = truth.mask(path, photo, self.legend, self.max_pixels)
        counts = zip(self.legend.names, value_counts(mask), strict=False)
        label = joined_labels(name for name, count in counts if count and name != "background")
        return photo, {"label": label, "mask": packed_mask(mask), "own_shape": list(mask.shape)}


def write_toy_masks(folder: Path) -> None:
    """Draw discs and boxes of any colour, so that only their shapes tell them apart."""
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number in range(1, 61):
        mask = Image.new("L", (64, 64))
        pen, pixels = ImageDraw.Draw(mask), rng.normal(60, 15, (64, 64, 3))
        for left, kind in zip((2, 34), rng.integers(1, 3, 2).tolist(), strict=True):
            x, y, side = rng.integers([left, 0, 14], [left + 8, 40, 21]).tolist()
            (pen.ellipse if kind == 1 else pen.rectangle)([x, y, x + side, y + side], kind)
        pixels[np.asarray(mask) > 0] += rng.uniform(60, 180, 3)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"images/{number}.png")
        mask.save(folder / f"masks/{number}.png")
    (folder / "classes.txt").write_text("background\ndisc\nbox\n")
