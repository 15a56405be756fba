"""Read the names of a mask's values from a list of classes beside the photos."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from stagework.core.errors import Unreadable
from stagework.sources.files import SourceFile
from stagework.sources.streams import read_lines
from stagework.targets.image_masks.legend import COLOURED, colour_value

_NAME = re.compile(
    r"(?i)(^|/)(_?class(es|.?(names|dict|map|list|colou?rs)\w*)|labels|label.?(map|names|colou?rs)"
    r"|id2label|label2id|codes|colou?r.?map)\.(txt|csv|json|names)$"
)
_MOST_BYTES, _MOST_LINES = 1 << 16, 300
_NUMBER = re.compile(r"(?<![\w.#-])(\d+)(?:\.0)?(?![\w.-])")
_HEX = re.compile(r"#[0-9a-fA-F]{6}\b")
_HEADER = re.compile(r"(?i)(class|label)?.?(names?|class|classes|labels?)")


def is_class_list(file: SourceFile) -> bool:
    if not (_NAME.search(file.name) and file.path.stat().st_size < _MOST_BYTES):
        return False
    text = file.path.read_bytes().replace(b"\0", b"")  # a table of files may have such a name too
    return not re.search(rb"(?i)\.(png|jpe?g|tiff?|bmp|gif)\b", text)


def _lines(file: SourceFile) -> Iterator[str]:
    lines = list(read_lines(file.path))
    header = [cell.strip(' "').lower() for cell in re.split("[,;\t]", "".join(lines[:1]))]
    if {"r", "g", "b"} < set(header):  # in whatever order
        order = sorted(range(len(header)), key=lambda place: "rgb".find(header[place] or "?"))
        rows = (re.split("[,;\t]", line) for line in lines[1:])
        lines = [",".join(row[place] for place in order) for row in rows if len(row) == len(order)]
    if file.ending != ".json":
        yield from (line for line in lines if line.strip() and not re.match(r"#(?!\w{6}\b)", line))
        return
    with suppress(ValueError):
        listed = json.loads("\n".join(lines))
        for entry in listed.items() if isinstance(listed, dict) else listed:
            parts = entry.values() if isinstance(entry, dict) else entry
            yield entry if isinstance(entry, str) else " ".join(map(str, parts))


def read_class_list(file: SourceFile, values: Collection[int]) -> dict[int, str]:
    """Map values and colours to names. A line has a name, and may have its value or its colour."""
    names: dict[int, str] = {}
    plain: list[str] = []
    with suppress(Unreadable, TypeError):
        for line in list(_lines(file))[:_MOST_LINES]:
            colours = [colour_value(*bytes.fromhex(code[1:])) for code in _HEX.findall(line)]
            numbers = list(map(int, _NUMBER.findall(line := _HEX.sub("", line))))
            colours += [colour_value(*numbers[-3:])] if len(numbers) >= 3 else []
            fields = re.split(r"[,;:\t\"'()\[\]]", _NUMBER.sub("", line))
            name = next(filter(None, (field.strip(" =") for field in fields)), "")
            keys = [*colours, *(numbers[:1] if len(numbers) in (1, 4) else ())]
            names |= dict.fromkeys(keys, name)
            if name != "__ignore__" and (plain or not _HEADER.fullmatch(name)):
                plain += [name] if keys or not names else []
    if names:
        is_by_place = max(names) >= COLOURED > max(values) and not set(values) <= names.keys()
        return dict(enumerate(plain[-len(names) :])) if is_by_place else names
    filled = sorted(set(values) - {0})
    if COLOURED > max(filled, default=0) > len(plain) and len(filled) in (
        len(plain),
        len(plain) - 1,
    ):
        return dict(zip([0, *filled][-len(plain) :], plain, strict=True))  # such as 0 and 255
    lacks_background = max(set(filled) - {255}, default=0) == len(plain)
    return dict(enumerate(plain, lacks_background))
