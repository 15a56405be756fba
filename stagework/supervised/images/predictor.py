"""Predict labels or embeddings for new images: files, a folder, arrays in a file, or an array."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import Unreadable
from stagework.core.log import say, say_skipped
from stagework.inputs.image.files import PixelRange
from stagework.inputs.image.input import pixel_columns
from stagework.inputs.image.pixels import array_images, decode_all, image_files, oddities
from stagework.sources.arrays import Stack, checked, is_array_file, labelled_arrays, reading
from stagework.sources.files import input_source
from stagework.supervised.predictor import TargetPredictor


class Predictor(TargetPredictor):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        images = self._images(inputs)
        while block := list(islice(images, self.network.batch_size)):
            names, pixels = zip(*block, strict=True)
            yield {"id": names, **self.network.answers(pixel_columns(pixels), output)}

    def _images(self, inputs: Any) -> Iterator[tuple[object, np.ndarray]]:
        settings, kept = self.settings.ingest, self.network.inputs[""].state.pixel_range
        scale = PixelRange(*kept) if kept else None
        if isinstance(inputs, np.ndarray):
            with reading("the array"):
                stack = Stack.of(checked(inputs))
            yield from enumerate(array_images("the array", stack, settings.max_side, scale))
            return
        source = input_source(inputs)
        for name, array, _ in labelled_arrays(source, labelled=False, skips=source.skips):
            images = enumerate(array_images(name, array, settings.max_side, scale))
            yield from ((f"{name}:{index}", pixels) for index, pixels in images)
        files = image_files(
            (file for file in source.files if not is_array_file(file)), source.skips
        )
        for name, _, reason in source.skips.entries:
            say_skipped(name, reason)
        paths = [file.path for file in files.values()]
        decoded = decode_all(paths, settings.max_side, settings.max_pixels, scale)
        for name, image in zip(files, decoded, strict=True):
            if isinstance(image, Unreadable):
                say_skipped(name, str(image))
                continue
            for oddity in oddities(image):
                say(f"Warning: {name}: {oddity}")
            yield name, image.pixels
