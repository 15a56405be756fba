"""A photo as tiles at the scale that its masks need, and whole for a pretrained encoder."""

from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image

from stagework.core.log import say
from stagework.inputs.image.files import to_image
from stagework.inputs.image.input import pixel_columns
from stagework.inputs.image.settings import ImageOptions
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.inputs.tiles.tiling import planned_tile, tiles
from stagework.pretrained.description import encoder_facts, prepared_encoder
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table
from stagework.store.masks import VOID_CLASS, unpacked_mask

_LEAST_SIDE = 512  # that a photo is shrunk to
_LEAST_THICKNESS = 4  # pixels that shrinking leaves of the thinnest class
_SURVEYED = 50  # masks
_MOST_GROWTH = 2  # beyond the largest training photo, for a model with an encoder


class TilesState(InputState):
    tile: list[int]  # height and width
    scale: float
    longest: int  # side of a training photo, after scaling
    rows: int  # tiles in the training split
    pixel_range: tuple[float, float, bool] | None = None  # of images with more than eight bits


class TilesInput(Input[TilesState, ImageOptions]):
    state_type = TilesState
    options_type = ImageOptions

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[TilesState, Arrays]:
        shapes, encoder = examples["shape"][train, :2], prepared_encoder(self.encoder_folder)
        usual = np.median(shapes, 0)
        scale = (self.options.size or _LEAST_SIDE) / usual.max()
        if not self.options.size:
            scale = 1 if scale >= 1 else min(max(scale, _scale_for_masks(examples, train)), 1)
        tile = planned_tile(scale * usual)
        rows = sum(len(list(tiles(scale * shape, tile, shape.tolist()))) for shape in shapes)
        say(
            f"The usual photo is read at {scale * usual[1]:.0f} x {scale * usual[0]:.0f} pixels, "
            f"in tiles of {tile[1]} x {tile[0]} (tasks.images.normalise.size)."
        )
        more = {key: examples.meta[key] for key in examples.meta.keys() & {"pixel_range"}}
        more |= encoder_facts(encoder, len(train), len(train))
        longest = round(scale * shapes.max())
        return TilesState(tile=tile, scale=scale, longest=longest, rows=rows, **more), {}

    def transform(self, block: Table) -> Columns:
        """Return a row for each tile, each with the encoder's view of its whole photo."""
        state, columns = self.state, defaultdict[str, list[Any]](list)
        for example, (pixels, shape) in enumerate(
            zip(block["pixels"], block["shape"], strict=True)
        ):
            image, own = to_image(pixels.reshape(shape)).convert("RGB"), block["own_shape"][example]
            scale, whole = state.scale, {}
            if state.encoder:  # which sees a larger photo as the same scene, and not as more of it
                scale = min(scale, _MOST_GROWTH * state.longest / shape[:2].max())
                whole = {"photo": whole_view(image, state.encoder)}
            whole |= {"embedding": block["embedding"][example]} if "embedding" in block else {}
            for box, core in tiles(scale * shape[:2], state.tile, own.tolist()):
                part = cut(image, box, state.tile[::-1], Image.Resampling.BICUBIC)
                row = {"example": example, "pixels": part, "box": box, "core": core, **whole}
                for name, value in (row | {"own_shape": own}).items():
                    columns[name].append(value)
        return {name: np.array(values) for name, values in columns.items()}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        arrays = {"pixels": chunks.take("pixels", rows)}
        if not self.state.encoder:
            return arrays
        starts, ends = np.split(chunks.read("box", rows), 2, 1)
        sizes, centres = (ends - starts)[:, ::-1, None], (ends + starts)[:, ::-1, None] / 2
        frame = np.concatenate([sizes * np.eye(2), centres], 2).astype(np.float32)
        return arrays | {"photo": chunks.take("photo", rows), "frame": frame}

    def traits(self, examples: Table) -> Arrays:
        return {"brightness": np.array([pixels.mean() for pixels in examples["pixels"]])}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        height, width = np.rint(np.divide(self.state.tile, self.state.scale)).astype(int).tolist()
        shapes = [(height, width, 3), (9, 2 * width, 1), (4, 4, 3)]
        columns = pixel_columns([rng.integers(0, 256, shape, np.uint8) for shape in shapes])
        return columns | {"own_shape": columns["shape"][:, :2]}


def cut(image: Image.Image, box: Any, size: Any, resample: Image.Resampling) -> np.ndarray:
    """Scale a box, given in shares of the image, to this width and height."""
    corners = np.multiply(box, image.size * 2).tolist()
    return np.asarray(image.resize(tuple(size), resample, tuple(corners)))


def whole_view(image: Image.Image, encoder: dict[str, Any]) -> np.ndarray:
    size = encoder["preprocessing"]["shape"][::-1]
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC).convert("RGB"))


def _scale_for_masks(examples: Table, train: np.ndarray) -> float:
    """Find the scale that keeps the thinnest class. Its thickness is twice its area by its edge."""
    by_class = defaultdict(list)
    for row in train[:: -(-len(train) // _SURVEYED)]:
        mask = unpacked_mask(examples["mask"][row], examples["own_shape"][row])
        pairs = (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])
        sides = [side[first != second] for first, second in pairs for side in (first, second)]
        edges = np.bincount(np.concatenate(sides), minlength=256)
        shrunk = examples["shape"][row, 0] / len(mask)
        for number in np.flatnonzero(edges[:VOID_CLASS]):
            by_class[number].append(2 * shrunk * np.count_nonzero(mask == number) / edges[number])
    return _LEAST_THICKNESS / float(min(map(np.median, by_class.values()), default=np.inf))


INPUT = TilesInput
