"""Read CoNLL columns: a line for each word with its tag, and an empty line after each sentence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from stagework.sources.spans.spans import TAG, Annotated, Unused, from_tags

SAMPLED_LINES = 2000
_NEW_DOCUMENT = re.compile(r".*-DOCSTART-|#\s*(newdoc|begin document|doc(ument)?[_ ]?id)")
_HEADER = re.compile(r"(?i)(ner?_?)?(tags?|labels?)|ner?|bio|iob|entity")


class Layout(NamedTuple):
    word: int
    tag: int
    width: int


def _cells(line: str) -> list[str]:
    if "\t" in line.strip():
        return [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
    return list(filter(None, line.strip("\t").split(" ")))


def find_layout(lines: Sequence[str], is_declared: bool, column: str | None) -> Layout | None:
    """Find the last column of tags, or the `column` such as `#3`, and the first of words."""
    rows = [_cells(line) for line in lines if line.strip() and not line.startswith("#")]
    if not rows or 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return None
    width = max(set(widths := list(map(len, rows))), key=widths.count)
    rows = rows[any(map(_HEADER.fullmatch, rows[0][1:])) :]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))

    def share(cells: Sequence[str], pattern: str | re.Pattern[str]) -> float:
        return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) / len(cells)

    tags = [
        place
        for place, cells in enumerate(columns)
        if "O" in cells and (share(cells, TAG) > 0.9 or (is_declared and share(cells, "O") > 0.3))
    ]
    if column and re.fullmatch(r"#\d+", column):
        tags = [place for place in tags if place == int(column[1:]) - 1]
    others = (n for n, own in enumerate(columns) if n not in tags and share(own, r"[\d.-]+") < 0.9)
    word = next(others, None)
    has_sentences = is_declared or not all(map(str.strip, lines))
    if word is None or not tags or not has_sentences or share(columns[word], r"\S+") < 0.9:
        return None
    return Layout(word, tags[-1], width)


def conll_texts(lines: Iterable[str], layout: Layout) -> Iterator[Annotated | Unused]:
    documents = 0
    for is_filled, run in groupby(enumerate(lines, 1), lambda entry: bool(entry[1].strip())):
        words: list[tuple[int, list[str]]] = []
        for number, line in run if is_filled else ():
            cells = _cells(line)
            is_word = len(cells) == layout.width and TAG.fullmatch(cells[layout.tag])
            if _NEW_DOCUMENT.match(line):
                documents += 1
            elif is_word or not (line.startswith("#") or _is_header(number, cells, layout)):
                words.append((number, cells))
        if odd := [number for number, cells in words if len(cells) != layout.width]:
            yield Unused(odd[0], f"a line of its sentence has not {layout.width} columns")
        elif words:
            columns = ([cells[place] for _, cells in words] for place in layout[:2])
            yield Annotated(words[0][0], *from_tags(*columns), str(documents or ""))


def _is_header(number: int, cells: list[str], layout: Layout) -> bool:
    return number == 1 and len(cells) == layout.width and bool(_HEADER.fullmatch(cells[layout.tag]))
