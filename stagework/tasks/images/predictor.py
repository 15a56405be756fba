"""Labels, or embeddings, for new images: files, a folder, arrays in a file, or an array."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable
from stagework.core.log import say_skipped
from stagework.inference.files import input_source
from stagework.io.imaging.arrays import is_array_file, labelled_arrays
from stagework.io.imaging.images import ENDINGS
from stagework.io.imaging.stacks import Stack
from stagework.tasks.images.reader import array_images, decode_all, pixel_columns
from stagework.tasks.images.settings import Settings


class Predictor(task.Predictor[Settings]):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        images = self._images(inputs)
        while block := list(islice(images, self.learner.score_batch_size)):
            names, pixels = zip(*block, strict=True)
            predictions = self.learner.predict_rows(self.model, self.chunks(pixel_columns(pixels)))
            yield {"id": names, **self.learner.target.columns(predictions)}

    def _images(self, inputs: Any) -> Iterator[tuple[object, np.ndarray]]:
        settings = self.settings.ingest
        if isinstance(inputs, np.ndarray):
            yield from enumerate(array_images("the array", Stack.of(inputs), settings))
            return
        source = input_source(inputs)
        for name, array, _ in labelled_arrays(source, labelled=False):
            yield from (
                (f"{name}:{index}", pixels)
                for index, pixels in enumerate(array_images(name, array, settings))
            )
        files = [
            file for file in source.files if file.ending in ENDINGS and not is_array_file(file)
        ]
        for file, pixels in zip(files, decode_all(files, settings), strict=True):
            if isinstance(pixels, Unreadable):
                say_skipped(file.name, str(pixels))
            else:
                yield file.name, pixels
