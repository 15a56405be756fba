"""Read the outlines of COCO, LabelMe and Label Studio, and draw them as a mask."""

import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from stagework.core.errors import Unreadable
from stagework.sources.files import SourceFile
from stagework.sources.streams import read_lines
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import Columns

_SIGNS = re.compile(rb'"(segmentation|shapes|polygonlabels|brushlabels)"')
_LINE_WIDTH = 10  # as LabelMe draws lines


class Shape(NamedTuple):
    label: str
    kind: str  # LabelMe's `shape_type`, or `runs` for COCO's run lengths
    points: Any
    picture: str = ""  # of the kind `mask`, in base64


class Outlined(NamedTuple):
    """One person's shapes on one photo."""

    photo: str  # as the file names it
    size: tuple[int, int] | None  # the width and height that the points refer to
    shapes: list[Shape]
    line: int | None = None


def has_outlines(file: SourceFile) -> bool:
    if file.ending not in (".json", ".csv"):
        return False
    return bool(_SIGNS.search(file.path.read_bytes().replace(b"\0", b"")))


def read_outlines(file: SourceFile) -> list[Outlined]:
    try:
        if file.ending == ".csv":
            return list(_label_studio(_csv_tasks(file)))
        match json.loads("\n".join(read_lines(file.path))):
            case {"images": list(), "annotations": list(), "categories": list()} as document:
                return list(_coco(document))
            case {"shapes": list()} as document:
                return [_labelme(document, file)]
            case list(tasks):
                return list(_label_studio(tasks))
    except (json.JSONDecodeError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON ({error})") from None
    except (
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise Unreadable(f"it is not laid out as its tool writes it ({error!r})") from None
    return []


def _coco(document: dict[str, Any]) -> Iterator[Outlined]:
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    shapes, boxed = defaultdict(list), set()
    # Large things first, so that what lies on them stays.
    for entry in sorted(document["annotations"], key=lambda entry: -(entry.get("area") or 0)):
        name, outline = names[entry["category_id"]], entry.get("segmentation")
        if isinstance(outline, dict):
            shapes[entry["image_id"]].append(Shape(name, "runs", outline["counts"]))
        elif outline:
            parts = outline if isinstance(outline[0], list) else [outline]
            shapes[entry["image_id"]] += [Shape(name, "polygon", part) for part in parts]
        else:
            boxed.add(entry["image_id"])
    if boxed and not shapes:
        raise Unreadable("it has only boxes, and no outlines. Finding boxes is not supported")
    for image in document["images"]:
        own = shapes[image["id"]] + [Shape("", "box without an outline", [])] * (
            image["id"] in boxed
        )
        yield Outlined(image["file_name"], _size(image, "width", "height"), own)


def _size(record: Mapping[str, Any], *keys: str) -> tuple[int, int] | None:
    width, height = (record.get(key) for key in keys)
    return (int(width), int(height)) if width and height else None


def _labelme(document: dict[str, Any], file: SourceFile) -> Outlined:
    shapes = [
        Shape(str(own["label"]), own.get("shape_type") or "polygon", own["points"], own.get("mask"))
        for own in document["shapes"]
    ]
    size = _size(document, "imageWidth", "imageHeight")
    return Outlined(document.get("imagePath") or file.stem, size, shapes)


def _csv_tasks(file: SourceFile) -> Iterator[dict[str, Any]]:
    header: list[str] = []

    def choose(names: Any) -> Columns | None:
        header[:] = names
        return Columns(list(range(len(names)))) if "annotation_id" in names else None

    for row in read_rows(file.path, choose):
        task: dict[str, Any] = dict(zip(header, row.cells, strict=False))
        for name, cell in task.items():
            with suppress(ValueError):
                task[name] = json.loads(cell) if cell.startswith("[") else cell
        yield task


def _label_studio(tasks: Any) -> Iterator[Outlined]:
    """Read its full JSON, and the flat rows of JSON-MIN and CSV. Points are percentages."""
    for line, task in enumerate(tasks, 1):
        data = task.get("data", task)
        photo = data.get("image") or next(own for own in data.values() if "/" in str(own))
        if "data" in task:
            done = (own for own in task.get("annotations", []) if not own.get("was_cancelled"))
            readings = [
                [result | result["value"] for result in own["result"] if "value" in result]
                for own in done
            ]
        else:
            lists = (own for own in task.values() if isinstance(own, list))
            results = [result for own in lists for result in own if isinstance(result, dict)]
            readings = [results] if task.get("annotation_id") else []
        for results in readings:
            size = _size(results[0], "original_width", "original_height") if results else None
            shapes = [_region(result, size or (100, 100)) for result in results]
            yield Outlined(photo, size, list(filter(None, shapes)), line)


def _region(result: dict[str, Any], size: tuple[int, int]) -> Shape | None:
    if labels := result.get("polygonlabels"):
        return Shape(str(labels[0]), "polygon", np.multiply(result["points"], size) / 100)
    if others := [key for key in result if key.endswith("labels")]:
        return Shape("", f"region of the kind {others[0]}", [])
    return None


def drawn(shapes: list[Shape], size: tuple[int, int], numbers: Mapping[str, int]) -> np.ndarray:
    """Draw each shape with its label's number over those before it, on zeros."""
    mask = Image.new("L", size)
    pen = ImageDraw.Draw(mask)
    for shape in shapes:
        number = numbers.get(shape.label, 0)
        try:
            if shape.kind == "runs":
                mask.paste(number, mask=Image.fromarray(_from_runs(shape.points, size)))
                continue
            points = [
                (x, y) for x, y in np.reshape(np.array(shape.points, float), (-1, 2)).tolist()
            ]
            if shape.kind == "polygon":
                mask.paste(number, mask=Image.fromarray(_inside(np.array(points), size)))
            elif shape.kind == "rectangle":
                pen.rectangle([*np.min(points, 0).tolist(), *np.max(points, 0).tolist()], number)
            elif shape.kind == "circle":
                pen.circle(points[0], math.dist(*points), number)
            elif shape.kind in ("line", "linestrip"):
                pen.line(points, number, _LINE_WIDTH)
            elif shape.kind == "mask":
                with Image.open(
                    io.BytesIO(base64.b64decode(shape.picture)), formats=["PNG"]
                ) as own:
                    marks = Image.fromarray(np.asarray(own.convert("L")) > 0)
                mask.paste(number, (int(points[0][0]), int(points[0][1])), marks)
            elif shape.kind != "point":
                raise Unreadable(f"it has a {shape.kind}, which is not read")
        except (ValueError, TypeError, IndexError, OSError, OverflowError):
            raise Unreadable(f"one of its shapes ({shape.kind}) is damaged") from None
    return np.asarray(mask)


def _inside(corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Mark the pixels whose centres are in the polygon. Pillow would add those on its edge."""
    (x, y), (to_x, to_y) = corners.T, np.roll(corners, -1, 0).T
    centres = np.arange(size[1])[:, None] + 0.5
    rows, edges = np.nonzero((y <= centres) != (to_y <= centres))
    at = x[edges] + (rows + 0.5 - y[edges]) * (to_x - x)[edges] / (to_y - y)[edges]
    crossings = np.zeros((size[1], size[0] + 1), np.uint8)
    np.add.at(crossings, (rows, np.ceil(at - 0.5).clip(0, size[0]).astype(int)), 1)
    return np.asarray(crossings.cumsum(1, np.uint8)[:, :-1] % 2, bool)


def _from_runs(counts: list[int] | str, size: tuple[int, int]) -> np.ndarray:
    """Decode COCO's lengths of the runs of 0 and 1, column by column.

    As text, each length is signed and has five bits to a character. From the fourth on, it is
    the difference from the last run of its value.
    """
    lengths: list[int] = []
    for digits in re.findall("[P-o]*[0-O]", counts) if isinstance(counts, str) else ():
        value = sum((ord(digit) - 48 & 31) << 5 * place for place, digit in enumerate(digits))
        value -= (ord(digits[-1]) - 48 & 16) << 5 * len(digits) - 4
        lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
    runs = np.array(lengths or counts, np.int64)
    if runs.sum() != size[0] * size[1]:
        raise ValueError
    return np.ascontiguousarray((np.arange(len(runs)) % 2 > 0).repeat(runs).reshape(size).T)
