"""Read new images: files, a table that lists them, arrays or PIL images."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say, say_skipped
from stagework.inputs.image.files import Decoded, PixelRange, read_image
from stagework.inputs.image.input import pixel_columns
from stagework.inputs.image.pixels import array_images, image_files, oddities, shrunk
from stagework.inputs.image.writing import write_image
from stagework.inputs.input import Columns
from stagework.sources.archives import ARCHIVE
from stagework.sources.arrays import Stack, checked, is_array_file, labelled_arrays, reading
from stagework.sources.files import Source, SourceFile, is_path, open_source
from stagework.sources.parallel import parse_all, parse_here
from stagework.sources.tables.rows import is_blank
from stagework.store.columns import Table
from stagework.supervised.file_predictor import FilePredictor, check_filled
from stagework.supervised.images.reasons import heat_maps
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.occlusion import Occlusion
from stagework.supervised.predictor import Examples, values_of_usable

_FEW_FILES = 16  # which are not worth more processes


class Predictor(FilePredictor):
    kind = "image"
    explained_in_report = 4

    @cached_property
    def _scale(self) -> PixelRange | None:
        kept = self.network.inputs[""].state.pixel_range
        return PixelRange(*kept) if kept else None

    @property
    def _max_side(self) -> int:
        return self.settings.ingest.longest_side(self.network.labels.per_position)

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        ingest, self._names = self.settings.ingest, Counter[str]()
        read = partial(
            read_image, max_side=self._max_side, max_pixels=ingest.max_pixels, scale=self._scale
        )
        for are_files, run in groupby(self._found(new), lambda entry: is_path(entry.value)):
            if not are_files:
                yield from (entry if entry.error else self._of_pixels(entry) for entry in run)
                continue
            entries = list(run)
            parse = parse_here if new.are_uploads or len(entries) <= _FEW_FILES else parse_all
            for entry, image in zip(entries, parse(read, [e.value for e in entries]), strict=True):
                if isinstance(image, Unreadable):
                    yield entry._replace(value=None, error=str(image))
                    continue
                for oddity in oddities(image):
                    say(f"Warning: {entry.id}: {oddity}")
                yield entry._replace(value=image, path=Path(entry.value))

    def _of_pixels(self, entry: Entry) -> Entry:
        pixels = entry.value
        return entry._replace(value=Decoded(shrunk(pixels, self._max_side), 1, 0, pixels.shape[:2]))

    def _found(self, new: NewInputs) -> Iterator[Entry]:
        """Yield entries whose value is a path or pixels."""
        given = new.given
        if getattr(given, "ndim", 0) > 2 and not (given.ndim == 3 and given.shape[2] in (1, 3)):
            yield from map(Entry, range(len(given)), self._from_array(given))
        elif getattr(given, "ndim", 0) > 1 and not hasattr(given, "itertuples"):
            yield self._opened(Entry(0, given), new)
        elif (listed := self.listed(new)) is not None:
            for entry in listed:
                yield (
                    entry
                    if entry.error
                    else self._opened(entry._replace(value=entry.value[0]), new)
                )
        elif new.are_files:
            yield from self._from_source(new.source)
        else:
            paths = [Path(item).expanduser().absolute() for item in new.items if is_path(item)]
            root = os.path.commonpath([path.parent for path in paths] or [Path()])
            for index, item in enumerate(new.items):
                if not is_path(item):
                    yield self._opened(Entry(index, "" if is_blank(item) else item), new)
                elif _holds_several(path := Path(item).expanduser()):
                    new.callback((source := open_source(path)).close)
                    yield from self._from_source(source)
                else:
                    yield self._opened(Entry(os.path.relpath(path, root), item), new)

    def _opened(self, entry: Entry, new: NewInputs) -> Entry:
        cell = entry.value
        try:
            check_filled(cell)
            if isinstance(cell, Image.Image):
                return entry._replace(value=write_image(cell, new.new_path()))
            if new.are_uploads or isinstance(cell, bytes) or is_path(cell):
                return entry._replace(value=new.file(cell))
            try:
                return entry._replace(value=next(self._from_array(np.asarray(cell)[None])))
            except (StageworkError, ValueError):
                raise Unreadable(
                    "it is no image, or its shape or its values are not those of one"
                ) from None
        except Unreadable as error:
            return entry._replace(value=None, error=str(error))

    def _from_array(self, array: Any) -> Iterator[np.ndarray]:
        with reading("the array"):
            stack = Stack.of(checked(np.asarray(array)))
        return array_images("the array", stack, self._scale)

    def _from_source(self, source: Source) -> Iterator[Entry]:
        for name, array, _ in labelled_arrays(source, labelled=False, skips=source.skips):
            images = array_images(name, array, self._scale)
            yield from (Entry(f"{name}:{index}", pixels) for index, pixels in enumerate(images))
        others = [file for file in source.files if not is_array_file(file)]
        files = others if len(source.files) == 1 else image_files(others, source.skips).values()
        for name, _, reason in source.skips.entries:
            say_skipped(name, reason)
        yield from (Entry(file.name, file.path) for file in files)

    def examples(self, block: list[Entry]) -> Examples:
        images = values_of_usable(block)
        columns = pixel_columns([image.pixels for image in images])
        if self.network.labels.per_position:
            columns["own_shape"] = np.array([image.own_shape for image in images])
            columns["name"] = [self._free_name(entry.id) for entry in block if not entry.error]
        return columns

    def _free_name(self, given: object) -> str:
        """Name an input's files. `a.png` and `a.jpg` must not share theirs."""
        path = PurePosixPath(str(given).replace(":", "_"))
        folders = [part for part in path.parent.parts if part not in ("/", "..")]
        name = "/".join(
            [*folders, path.stem if isinstance(given, str) and ":" not in given else path.name]
        )
        self._names[name.lower()] += 1
        return name + f"-{self._names[name.lower()]}" * (self._names[name.lower()] > 1)

    def reasons(self, examples: Table, predictions: Table, files: list[Path]) -> Columns:
        return heat_maps(Occlusion(self.network, examples, predictions), files)


def _holds_several(path: Path) -> bool:
    is_packed = ARCHIVE.search(path.name) or is_array_file(SourceFile(path.name, path))
    return os.path.isdir(path) or (os.path.isfile(path) and bool(is_packed))
