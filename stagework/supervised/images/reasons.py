"""Draw where in a photo its answer comes from, by covering one square after another."""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from stagework.inputs.image.files import to_image
from stagework.inputs.image.input import pixel_columns
from stagework.inputs.input import Columns
from stagework.supervised.occlusion import Occlusion

_CELLS = 6  # along each side. A cover hides two by two of them, so four covers hide each
_DRAWN_SIDE = 256


def heat_maps(occlusion: Occlusion, files: list[Path]) -> Columns:
    hottest = np.zeros((len(files), 2))
    for row, file in enumerate(files):
        pixels = occlusion.examples["pixels"][row].reshape(occlusion.examples["shape"][row])
        heat = _heat(occlusion, row, pixels)
        hottest[row] = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / _CELLS
        file.parent.mkdir(parents=True, exist_ok=True)
        _overlay(pixels, heat).save(file)
    down, across = hottest.round(3).T
    return {"heat_map": list(map(str, files)), "heat_x": across, "heat_y": down}


def _heat(occlusion: Occlusion, row: int, pixels: np.ndarray) -> np.ndarray:
    steps = np.arange(-1, _CELLS + 2).clip(0, _CELLS) / _CELLS
    tops, lefts = (np.rint(steps * side).astype(int) for side in pixels.shape[:2])
    colour, covered = np.median(pixels, (0, 1)), []
    for down, across in product(range(_CELLS + 1), repeat=2):
        covered.append(image := pixels.copy())
        image[tops[down] : tops[down + 2], lefts[across] : lefts[across + 2]] = colour
    effects = occlusion.effects(np.full(len(covered), row), pixel_columns(covered))
    grid = effects.reshape(_CELLS + 1, _CELLS + 1)
    return occlusion.strength(grid[1:, 1:] + grid[1:, :-1] + grid[:-1, 1:] + grid[:-1, :-1])


def _overlay(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    size = np.rint(np.array(pixels.shape[1::-1]) * _DRAWN_SIDE / max(pixels.shape[:2])).clip(1)
    photo = to_image(pixels).convert("L").convert("RGB").resize(size.astype(int).tolist())
    opacity = (heat.clip(0) / max(heat.max(), 1e-12)) ** 2 * 170
    mask = Image.fromarray(opacity.astype(np.uint8)).resize(photo.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", photo.size, "red"), photo, mask)
