"""Read labelled images from folders, a table of paths, IDX files or `.npz`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stagework import task
from stagework.config.data import POSITION_INPUT
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import files_hash, stable_hash
from stagework.inputs.image.files import (
    ENDINGS,
    Extremes,
    PixelRange,
    choose_range,
    have_one_scale,
    loses_contrast,
    range_without_strays,
    read_image,
)
from stagework.inputs.image.input import pixel_columns
from stagework.inputs.image.pixels import (
    array_images,
    extremes_of_arrays,
    extremes_of_files,
    image_files,
    oddities,
    shrunk,
)
from stagework.inputs.input import Columns
from stagework.sources.arrays import array_label_cells, has_arrays, labelled_arrays, read_arrays
from stagework.sources.downloads import Download
from stagework.sources.embedded_files import with_embedded_files
from stagework.sources.files import Source, SourceFile
from stagework.sources.label_tables import is_label_table, with_neighbours
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.splitting.similar_images import thumbnail
from stagework.store.identity import SAVED_AS, SAVED_HASH, THUMBNAIL
from stagework.store.other_cells import OTHER_CELLS
from stagework.store.splits import GIVEN_SPLIT
from stagework.supervised.images.data_settings import DataSections
from stagework.supervised.images.masks.examples import MaskDecoder, write_toy_masks
from stagework.supervised.images.masks.source import MaskSource
from stagework.supervised.items import write_image_item
from stagework.targets.image_masks.legend import Legend

_SIDE = 24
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
_BLOCK_IMAGES, _BLOCK_MASKS = 256, 8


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


class Picture(NamedTuple):
    file: str
    entry: Labelled
    saved_hash: int
    pixels: np.ndarray
    saved_as: int | None = None
    of_mask: Columns = {}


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
        if self.settings.ingest.asks_for_masks:
            return write_toy_masks(folder)
        return write_toy(folder, *((4, 40) if self.settings.ingest.goal == "classes" else (30, 8)))

    def write_item(self, item: dict[str, Any], start: Path) -> dict[str, Any]:
        return write_image_item(item, start)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        source, settings = with_embedded_files(with_neighbours(source)), self.settings.ingest
        column = LabelColumn(settings, "images", skips, self.model_facts)
        read = self._from_arrays if has_arrays(source, _is_image) else self._from_files
        pictures = read(source, column, skips)
        size = _BLOCK_MASKS if POSITION_INPUT in self.meta else _BLOCK_IMAGES
        while block := list(islice(pictures, size)):
            files, entries, hashes, pixels, saved_as, of_masks = zip(*block, strict=True)
            ids, labels = [entry.name for entry in entries], [entry.label for entry in entries]
            columns = {
                "file": files,
                "id": ids,
                "label": labels,
                GIVEN_SPLIT: np.array([entry.split for entry in entries], np.int8),
                "fingerprint": [stable_hash(image.tobytes()) for image in pixels],
                SAVED_HASH: hashes,
                OTHER_CELLS: [entry.others for entry in entries],
                **pixel_columns(pixels),
            }
            if saved_as[0] is not None:
                columns |= {THUMBNAIL: np.stack(list(map(thumbnail, pixels))), SAVED_AS: saved_as}
            if of_masks[0]:
                yield columns | {name: [own[name] for own in of_masks] for name in of_masks[0]}
            elif settings.goal == "classes":
                yield {**columns, "stratum": labels}
            else:
                stems = [PurePosixPath(name).stem for name in ids]
                named = [
                    any(fnmatchcase(stem, pattern) for pattern in settings.enrol) for stem in stems
                ]
                yield {**columns, "group": labels, **({"enrols": named} if settings.enrol else {})}
        if POSITION_INPUT in self.meta:
            return
        of_people = {"groups_from": "the images of each person"}
        self.meta |= column.finish() | ({} if settings.goal == "classes" else of_people)
        self.meta["goal"] = settings.goal
        self.meta |= {} if settings.goal == "classes" else {"target": "identity"}

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless folders give them."""
        if has_arrays(source := with_embedded_files(with_neighbours(source)), _is_image):
            yield from array_label_cells(source, labels)
        else:
            files = {file.name: file for file in source.files if _is_image(file)}
            yield from MaskSource(source, files, self.settings.ingest, labels, None).labels.cells()

    def draft_manifest(self, source: Source) -> tuple[list[str], list[str]]:
        return [file.name for file in source.files if _is_image(file)], ["label", "mask"]

    def _from_files(self, source: Source, column: LabelColumn, skips: Skips) -> Iterator[Picture]:
        settings = self.settings.ingest
        files = image_files((file for file in source.files if not is_label_table(file)), skips)
        facts = self.model_facts
        known = Legend.model_validate(facts["legend"]) if "legend" in facts else None
        masks = MaskSource(source, files, settings, column, known)
        has_masks = bool(known) if facts else masks.has_masks()
        found = masks.read(skips) if has_masks else []
        entries = [entry for entry, _ in found] if has_masks else masks.labels.read(skips)
        used = [files[entry.name] for entry in entries]
        read = partial(
            read_image,
            max_side=settings.longest_side(has_masks),
            max_pixels=settings.max_pixels,
            scale=self._scale(extremes_of_files(used, settings.max_pixels), skips),
        )
        self.meta |= masks.labels.meta
        paths = [file.path for file in used]
        decoded: Iterator[Any] = parse_all(read, paths)
        if legend := has_masks and masks.legend:
            jobs = [(path, truth) for path, (_, truth) in zip(paths, found, strict=True)]
            decoded = parse_all(MaskDecoder(read, legend, settings.max_pixels), jobs, 2)
            self.meta |= {"target": "image_mask", POSITION_INPUT: "tiles"}
            self.meta["legend"] = legend.model_dump()

        def pictures() -> Iterator[Picture]:
            for entry, path, result in zip(entries, paths, decoded, strict=True):
                if isinstance(result, Unreadable):
                    (replace(entry, label="") if has_masks else entry).failed(result, skips, column)
                    continue
                image, of_mask = result if has_masks else (result, {})
                for oddity in oddities(image):
                    skips.notes.warn(oddity, entry.name)
                skips.used(entry.name)
                yield Picture(
                    entry.file, entry, files_hash(path), image.pixels, image.saved_as, of_mask
                )

        return pictures()

    def _from_arrays(self, source: Source, column: LabelColumn, skips: Skips) -> Iterator[Picture]:
        stacks = (stack for _, stack, _ in labelled_arrays(source))
        scale = self._scale(extremes_of_arrays(stacks), skips)
        for file, stack, labels in read_arrays(source, column, skips):
            longest = self.settings.ingest.longest_side(has_masks=False)
            images = (shrunk(pixels, longest) for pixels in array_images(file, stack, scale))
            saved = (stable_hash(row.tobytes()) for block in stack.blocks() for row in block)
            for index, (pixels, saved_hash, label) in enumerate(
                zip(images, saved, labels, strict=True)
            ):
                if label is not None:
                    yield Picture(file, Labelled(f"{file}:{index}", label), saved_hash, pixels)

    def _scale(self, extremes: list[Extremes], skips: Skips) -> PixelRange | None:
        """Choose black and white for images of more than eight bits. The model keeps them."""
        if self.model_facts:
            kept = self.model_facts.get("pixel_range")
            return PixelRange(*kept) if kept else None
        if (chosen := choose_range(extremes)) is None:
            return None
        given = self.settings.ingest.pixel_range
        if not given and loses_contrast(extremes, chosen):
            if not have_one_scale(extremes):
                low, high = np.median([image[2:] for image in extremes], 0)
                raise StageworkError(
                    f"data: the images are on different scales. A typical one runs from {low:.6g} "
                    f"to {high:.6g}, and together they run from {chosen.low:.6g} to "
                    f"{chosen.high:.6g}. Set tasks.images.ingest.pixel_range to [black, white]."
                )
            chosen = range_without_strays(extremes) or chosen
        scale = self.meta["pixel_range"] = PixelRange(*given, is_given=True) if given else chosen
        skips.notes.inferred(
            f"In all images of more than eight bits, {scale.low:.6g} is black and {scale.high:.6g} "
            "is white (tasks.images.ingest.pixel_range)."
        )
        return scale


def _is_image(file: SourceFile) -> bool:
    return file.ending in ENDINGS
