"""Labelled images, from folders, a table of paths, IDX files or `.npz`."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.io.imaging import images
from stagework.io.imaging.arrays import is_array_file, read_arrays
from stagework.io.imaging.label_tables import (
    Labelled,
    is_label_table,
    label_cells,
    read_labels,
    with_neighbours,
)
from stagework.io.imaging.stacks import Stack
from stagework.io.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.io.sources.downloads import Download
from stagework.io.sources.files import Source, SourceFile
from stagework.io.sources.parallel import parse_all
from stagework.io.sources.skips import Skips
from stagework.io.sources.split_names import named_split
from stagework.store.labels import canonical_label
from stagework.tasks.images.data_settings import DataSections, Ingest
from stagework.tasks.images.toy import write_toy

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION = [
    Download(
        f"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{name}-ubyte.gz",
        f"md5:{digest}",
    )
    for name, digest in {
        "train-images-idx3": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1": "bb300cfdad3c16e7a12a480ee83cd310",
    }.items()
]
_GARMENTS = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
_BLOCK_IMAGES = 256


class Picture(NamedTuple):
    file: str
    id: str
    label: str
    group: str
    pixels: np.ndarray


def _fashion() -> Source:
    installed = all((DEBIAN_FASHION / part.name).is_file() for part in FASHION)
    files = [
        SourceFile(part.name, DEBIAN_FASHION / part.name if installed else part.fetch())
        for part in FASHION
    ]
    return Source(files, {"labels": {str(number): name for number, name in enumerate(_GARMENTS)}})


class Reader(task.Reader[DataSections]):
    named_sets = {"fashion-mnist": _fashion}

    def write_toy(self, folder: Path) -> None:
        write_toy(folder, *((4, 40) if self.settings.ingest.goal == "classes" else (30, 8)))

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        source, settings = with_neighbours(source), self.settings.ingest
        has_arrays = any(map(is_array_file, source.files))
        column = LabelColumn(settings, "images", skips)
        pictures = (
            _from_arrays(source, settings, column)
            if has_arrays
            else _from_files(source, settings, column, skips)
        )
        while block := list(islice(pictures, _BLOCK_IMAGES)):
            files, ids, labels, groups, pixels = zip(*block, strict=True)
            columns = {
                "file": files,
                "id": ids,
                "label": labels,
                "fingerprint": [stable_hash(image.tobytes()) for image in pixels],
                **pixel_columns(pixels),
            }
            if settings.goal == "classes":
                yield {**columns, "group": groups, "stratum": labels}
            else:
                stems = [PurePosixPath(name).stem for name in ids]
                named = [
                    any(fnmatchcase(stem, pattern) for pattern in settings.enrol) for stem in stems
                ]
                yield {**columns, "group": labels, **({"enrols": named} if settings.enrol else {})}
        self.meta |= {
            "goal": settings.goal,
            **(column.finish() if settings.goal == "classes" else {}),
        }

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """The labels as they are saved, unless folders give them."""
        yield from label_cells(with_neighbours(source), self.settings.ingest, labels)


def pixel_columns(pixels: Sequence[np.ndarray]) -> dict[str, Any]:
    return {
        "pixels": [image.ravel() for image in pixels],
        "shape": np.array([image.shape for image in pixels], np.int32),
    }


def decode_all(files: Sequence[SourceFile], settings: Ingest) -> Iterator[np.ndarray | Unreadable]:
    read = partial(images.read_image, max_side=settings.max_side, max_pixels=settings.max_pixels)
    return parse_all(read, [file.path for file in files])


def _from_files(
    source: Source, settings: Ingest, labels: LabelColumn, skips: Skips
) -> Iterator[Picture]:
    files = {file.name: file for file in source.files if file.ending in images.ENDINGS}
    for file in source.files:
        if file.name not in files and not is_label_table(file):
            skips.left_out(file.name, "not an image")
    entries = _labelled(source, list(files), settings, labels, skips)
    for entry, pixels in zip(
        entries, decode_all([files[entry.name] for entry in entries], settings), strict=True
    ):
        if isinstance(pixels, Unreadable):
            skips.failed(entry.name, pixels)
        else:
            yield Picture(
                f"{entry.table}/{entry.name}".lstrip("/"),
                entry.name,
                entry.label,
                entry.group or entry.name,
                pixels,
            )


def _labelled(
    source: Source, names: list[str], settings: Ingest, labels: LabelColumn, skips: Skips
) -> list[Labelled]:
    """Label the images from a table if there is one, and otherwise by their folders."""
    by_folder = [Labelled(name, "", _folder_label(name), "") for name in names if "/" in name]
    if tables := list(filter(is_label_table, source.files)):
        try:
            return list(read_labels(source, names, settings, labels, skips))
        except NoLabels:
            classes = {entry.label for entry in by_folder if named_split(entry.label) is None}
            if len(classes) < 2 or settings.path or settings.label or labels.kind != "class":
                raise
            for table in tables:
                skips.left_out(
                    table.name, "it has no paths and labels, so folders give the classes"
                )
    if labels.kind != "class":
        raise StageworkError(
            f"tasks.images.ingest.label_kind: {labels.kind} needs a table of paths and labels, "
            "and the data has none. Add one beside the images, or set it to class."
        )
    for name in names:
        if "/" not in name:
            skips.bad(name, "it is in no class's folder, and no table labels it")
    return by_folder


def _folder_label(name: str) -> str:
    """The image's folder, in `train/cat/1.png` and in `cat/train/1.png`."""
    *outer, inner = PurePosixPath(name).parent.parts
    is_split = outer and named_split(inner) is not None and named_split(outer[-1]) is None
    return canonical_label(outer[-1] if is_split else inner)


def _from_arrays(source: Source, settings: Ingest, column: LabelColumn) -> Iterator[Picture]:
    for file, stack, labels in read_arrays(source, column):
        for index, (pixels, label) in enumerate(
            zip(array_images(file, stack, settings), labels, strict=True)
        ):
            if label is not None:
                yield Picture(file, f"{file}:{index}", label, f"{file}:{index}", pixels)


def _white(name: str, stack: Stack) -> int:
    extremes = [(block.min(initial=0), block.max(initial=0)) for block in stack.blocks()]
    low, high = float(np.min(extremes, initial=0)), float(np.max(extremes, initial=0))
    if not 0 <= low <= high <= 65535:
        raise StageworkError(f"{name} should hold values from 0 up to 1, 255 or 65,535.")
    return next(top for top in (1, 255, 65535) if high <= top)


def array_images(name: str, stack: Stack, settings: Ingest) -> Iterator[np.ndarray]:
    axes = len(stack.shape)
    channels = next((axis for axis in (3, 1) if axes == 4 and stack.shape[axis] in (1, 3)), None)
    if axes != 3 and channels is None:
        raise StageworkError(
            f"{name} should be shaped (images, height, width), with 1 or 3 channels if any."
        )
    white = None if stack.dtype == np.uint8 else _white(name, stack)
    for block in stack.blocks():
        block = np.moveaxis(block, channels, 3) if channels else block[..., None]
        for pixels in np.rint(block * (255 / white)).astype(np.uint8) if white else block:
            is_large = max(pixels.shape[:2]) > settings.max_side
            yield (
                images.as_pixels(images.to_image(pixels), settings.max_side) if is_large else pixels
            )
