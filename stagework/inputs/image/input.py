"""An image, scaled to one size for all."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stagework.inputs.image.files import read_image, to_image
from stagework.inputs.image.settings import ImageOptions
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.pretrained.description import prepared_encoder
from stagework.sources.tables.numbers import is_missing
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table

_USUAL_MOST_SIZE = 64
_MOST_SIDE, _MOST_PIXELS = 456, 100_000_000  # of a table's photos


class ImageState(InputState):
    shape: list[int]  # height, width and channels
    pixel_range: tuple[float, float, bool] | None = None  # of images with more than eight bits


class ImageInput(Input[ImageState, ImageOptions]):
    state_type = ImageState
    options_type = ImageOptions

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        """Decode the files at these paths. A row without a photo gets a grey one."""
        blank = np.full((8, 8, 1), 128, np.uint8)
        paths = (None if is_missing(cell) else Path(cell) for cell in cells)
        return pixel_columns(
            [read_image(path, _MOST_SIDE, _MOST_PIXELS).pixels if path else blank for path in paths]
        )

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[ImageState, Arrays]:
        fields = {key: examples.meta[key] for key in examples.meta.keys() & {"pixel_range"}}
        if encoder := prepared_encoder(self.encoder_folder):
            return ImageState(shape=[*encoder["preprocessing"]["shape"], 3], **fields), {}
        shapes = examples["shape"][train]
        usual = np.median(shapes[:, :2], 0)
        longer = self.options.size or min(usual.max(), _USUAL_MOST_SIZE)
        sides = np.rint(usual * longer / usual.max()).clip(1).astype(int).tolist()
        shape = [*sides, int(shapes[:, 2].max())]
        counts = np.zeros((shape[2], 256))
        for _, block in examples.select("pixels", "shape").blocks(train):
            channels = np.moveaxis(_fitted(block, shape), -1, 0)
            counts += [np.bincount(channel.ravel(), minlength=256) for channel in channels]
        shares, levels = counts / counts[0].sum(), np.arange(256)
        mean = shares @ levels
        deviation = np.sqrt((shares @ levels**2 - mean**2).clip(1))
        arrays = {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)}
        return ImageState(shape=shape, **fields), arrays

    def transform(self, block: Table) -> Columns:
        if encoder := self.state.encoder:
            return {"pixels": encoder_pixels(block, encoder["preprocessing"])}
        return {"pixels": _fitted(block, self.state.shape)}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return {"pixels": chunks.take("pixels", rows)}

    def traits(self, examples: Table) -> Arrays:
        return {"brightness": np.array([pixels.mean() for pixels in examples["pixels"]])}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        shapes = [
            (40, 40, 3),
            (9, 60, 3),
            (70, 50, 1),
            (16, 16, 3),
            (4, 4, 1),
            (8, 8, 1),
            (30, 9, 3),
        ]
        return pixel_columns([rng.integers(0, 256, shape, np.uint8) for shape in shapes])

    def encoder_options(self) -> dict[str, Any]:
        return self.options.model_dump(include={"size", "middle_layer"})


def pixel_columns(pixels: Sequence[np.ndarray]) -> dict[str, Any]:
    return {
        "pixels": [image.ravel() for image in pixels],
        "shape": np.array([image.shape for image in pixels], np.int32),
    }


def encoder_pixels(block: Table, preprocessing: dict[str, Any]) -> np.ndarray:
    """Resize and crop for an encoder. Return RGB bytes, shaped (images, height, width, 3)."""
    (height, width), resize = preprocessing["shape"], preprocessing["resize"]
    fitted = np.empty((len(block), height, width, 3), np.uint8)
    for result, pixels, shape in zip(fitted, block["pixels"], block["shape"], strict=True):
        sides = shape[:2].tolist()
        tall, wide = (
            resize if isinstance(resize, list) else (resize * n // min(sides) for n in sides)
        )
        left, top = (wide - width) // 2, (tall - height) // 2
        image = to_image(pixels.reshape(shape)).resize((wide, tall), preprocessing["resample"])
        result[:] = np.atleast_3d(np.asarray(image.crop((left, top, left + width, top + height))))
    return fitted


def _fitted(block: Table, shape: list[int]) -> np.ndarray:
    """Scale the images to fit the shape, and pad with black where the proportions differ."""
    if (block["shape"] == shape).all():
        return block["pixels"].values.reshape(-1, *shape)
    fitted = []
    for pixels, original in zip(block["pixels"], block["shape"], strict=True):
        image = to_image(pixels.reshape(original)).convert("L" if shape[2] == 1 else "RGB")
        scale = min(shape[0] / original[0], shape[1] / original[1])
        image = image.resize(
            np.rint(original[1::-1] * scale).clip(1).astype(int).tolist(), Image.Resampling.BICUBIC
        )
        fitted.append(np.atleast_3d(np.asarray(ImageOps.pad(image, (shape[1], shape[0])))))
    return np.stack(fitted)


INPUT = ImageInput
