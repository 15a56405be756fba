"""Labels, or embeddings, for new images: files, a folder, arrays in a file, or an array."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import Unreadable
from stagework.formats.arrays import is_array_file, labelled_arrays
from stagework.formats.images import ENDINGS
from stagework.formats.stacks import Stack
from stagework.prediction import class_columns, input_source
from stagework.sources.skips import say_skipped
from stagework.tasks.images.reading import array_images, decode_all, pixel_columns
from stagework.tasks.images.settings import Settings


class Predictor(task.Predictor[Settings]):
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        images = self._images(inputs)
        while block := list(islice(images, self.learner.score_batch_size)):
            names, pixels = zip(*block, strict=True)
            results = self.results({**pixel_columns(pixels), "label": [""] * len(block)})
            if self.learner.verifies:
                yield {
                    "id": names,
                    **{f"e_{index}": column for index, column in enumerate(results["embedding"].T)},
                }
            else:
                yield {"id": names, **class_columns(results, self.learner.labels)}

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
