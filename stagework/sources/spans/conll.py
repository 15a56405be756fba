"""Read CoNLL columns: a line for each word with its tag, and an empty line after each sentence."""

import csv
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
    separator: str  # of a spreadsheet's file, whose cells may be quoted. Otherwise it is empty
    has_bare_tags: bool  # such as `PER`


def _cells(line: str, separator: str) -> list[str]:
    """Return no cells for the line between two sentences."""
    if separator:
        cells = list(map(str.strip, next(csv.reader([line[:10_000]], delimiter=separator), [])))
    elif "\t" in line.strip():
        cells = [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
    else:
        cells = list(filter(None, line.strip("\t").split(" ")))
    return cells if "".join(cells).strip() else []


def find_layout(lines: Sequence[str], is_declared: bool, column: str | None) -> Layout | None:
    """Find the columns of the tags and of the words. `column` may name the first, as in `#3`."""
    layouts = (_layout(lines, own, is_declared, column) for own in ("", "\t", ",", ";"))
    return next(filter(None, layouts), None)


def _layout(
    lines: Sequence[str], separator: str, is_declared: bool, column: str | None
) -> Layout | None:
    rows = [_cells(line, separator) for line in lines if not line.startswith("#")]
    has_sentences = not all(rows) or (is_declared and not separator)
    rows = list(filter(None, rows))
    if not has_sentences or 2 * sum(len(row) > 1 for row in rows) <= len(rows):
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
    if (word := next(others, None)) is None or not tags or share(columns[word], r"\S+") < 0.9:
        return None
    # Beside the names there may be a column of phrases, or one of the names within names.
    tag = min(tags[::-1], key=lambda n: (share(columns[n], r"[BI]-NP") > 0, share(columns[n], "O")))
    is_bare = not any(cell != "O" and TAG.fullmatch(cell) for cell in columns[tag])
    return Layout(word, tag, width, separator, is_bare)


def conll_texts(lines: Iterable[str], layout: Layout) -> Iterator[Annotated | Unused]:
    def is_word(cells: list[str], may_be_bare: bool = False) -> bool:
        return len(cells) == layout.width and bool(may_be_bare or TAG.fullmatch(cells[layout.tag]))

    rows = ((n, line, _cells(line, layout.separator)) for n, line in enumerate(lines, 1))
    documents = 0
    for is_filled, run in groupby(rows, lambda row: bool(row[2])):
        words: list[tuple[int, list[str]]] = []
        for number, line, cells in run if is_filled else ():
            is_header = number == 1 and any(map(_HEADER.fullmatch, cells))
            if _NEW_DOCUMENT.match(line):
                documents += 1
            elif is_word(cells) or not (line.startswith("#") or is_header):
                words.append((number, cells))
        if odd := [number for number, cells in words if not is_word(cells, layout.has_bare_tags)]:
            yield Unused(odd[0], f"one of its lines has no tag, or not {layout.width} columns")
        elif words:
            columns = ([cells[place] for _, cells in words] for place in layout[:2])
            yield Annotated(words[0][0], *from_tags(*columns), str(documents or ""))
