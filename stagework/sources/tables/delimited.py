"""Read CSV and TSV files: find the separator and the header, and split lines into cells.

`csv.Sniffer` is no use here: it counts the commas of prose, and knows no title above a header.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain

from stagework.core.errors import Unreadable
from stagework.sources.tables.rows import (
    Choose,
    Layout,
    NoHeader,
    Row,
    as_text,
    body_rows,
    likeliest,
)

_MAY_CLOSE = re.compile(r'(?<!\\)"|"([,;|\t]|$)')
_ESCAPED = re.compile(r'\\(["\\])')

csv.field_size_limit(2**31 - 1)
Lines = list[tuple[int, str]]
_SEPARATORS = "\t,;|"
_QUOTED_WORDS = re.compile(r'"[^"]*"( "[^"]*")+')  # the header of R's write.table


class _Unclosed(Exception):
    pass


def _spellings(text: str, separator: str) -> Iterator[str]:
    """Yield the line, and then the line with CSV's escapes and no spaces after its quotes."""
    yield text
    text = _ESCAPED.sub(lambda escape: escape[1].replace('"', '""'), text)
    yield re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text)


def _quoted(text: str, separator: str, width: int | None = None) -> list[str] | None:
    """Split the line by the rules of CSV, or return None if its quoting breaks them."""
    other_width = None
    is_unclosed = False
    for attempt in _spellings(text, separator):
        try:
            cells = next(
                csv.reader([attempt], delimiter=separator, strict=True, skipinitialspace=True)
            )
        except csv.Error as error:
            is_unclosed |= other_width is None and "unexpected end of data" in str(error)
            continue
        if width in (None, len(cells)):
            return cells
        other_width = other_width or cells
    if is_unclosed:
        raise _Unclosed
    return other_width


def split_line(line: str, separator: str) -> list[str]:
    try:
        return _quoted(line, separator) or line.split(separator)
    except _Unclosed:
        return line.split(separator)


def split_rows(
    lines: Iterable[tuple[int, str]], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and cells. `width` is the number of columns."""
    source = iter(lines)
    ahead: deque[tuple[int, str]] = deque()
    while entry := (ahead.popleft() if ahead else next(source, None)):
        number, line = entry
        plain = line.split(separator) if line.strip(" ") else []
        try:
            cells = _quoted(line, separator, width) if '"' in line else plain
        except _Unclosed:
            cells = _over_lines(line, source, ahead, separator, width)
        yield number, plain if cells is None or len(cells) != width == len(plain) else cells


def _over_lines(
    first: str,
    source: Iterator[tuple[int, str]],
    ahead: deque[tuple[int, str]],
    separator: str,
    width: int,
) -> list[str] | None:
    """Parse a row whose quoted cell spans lines, taking them from `ahead`; else return None."""
    lines, attempts = [first], 0
    for _, line in _looking_ahead(source, ahead):
        lines.append(line)
        if not _MAY_CLOSE.search(line.replace('""', "")):
            continue
        try:
            cells = _quoted("\n".join(lines), separator, width)
        except _Unclosed:  # the next cell spans lines too
            if (attempts := attempts + 1) > width:
                return None
            continue
        # Texts hold commas but hardly tabs, so lines with a row's worth of tabs are rows.
        are_rows = separator == "\t" and min(first.count("\t"), lines[-1].count("\t")) >= width - 1
        if cells is None or are_rows or any(cell.strip() for cell in cells[width:]):
            return None
        for _ in lines[1:]:
            ahead.popleft()
        return cells
    return None


def _looking_ahead(
    source: Iterator[tuple[int, str]], ahead: deque[tuple[int, str]]
) -> Iterator[tuple[int, str]]:
    yield from ahead
    for entry in source:
        ahead.append(entry)
        yield entry


def delimited_rows(
    head: Lines, rest: Iterator[tuple[int, str]], choose: Choose, layout: Layout
) -> Iterator[Row]:
    filled = [line for _, line in head if line.strip()]
    candidates = _SEPARATORS + " " * bool(filled and _QUOTED_WORDS.fullmatch(filled[0]))
    ranks = {separator: _rank(filled, separator) for separator in layout.separator or candidates}
    separators = sorted(ranks, key=ranks.__getitem__, reverse=True)
    for index, (number, line) in enumerate(head):
        for separator in separators:
            header = [as_text(cell) for cell in split_line(line, separator)]
            if not (columns := choose(header)):
                continue
            if columns.in_header:
                body, layout.header_line = head[index + 1 :], number
                if _has_row_names(body, separator, len(header)):
                    header.insert(0, "")
                    columns = choose(header) or columns
            elif separator == separators[0] and len(header) == ranks[separator][-1]:
                body = head
                _refuse_a_tie(ranks, separators)
            else:
                continue
            layout.separator = separator
            lines = split_rows(chain(body, rest), separator, len(header))
            yield from body_rows(lines, header, columns, _ends_empty(body, separator, len(header)))
            return
    rows = (split_line(line, separators[0]) for line in filled)
    width = ranks[separators[0]][-1]
    raise NoHeader(likeliest([as_text(cell) for cell in row] for row in rows if len(row) == width))


def _rank(lines: list[str], separator: str) -> tuple[bool, bool, bool, bool, int]:
    """Rank by whether it cuts, is a tab, is no punctuation and cuts evenly; then by row width."""
    widths = Counter(len(split_line(line, separator)) for line in lines)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    unspaced = sum(bool(re.search(rf"{re.escape(separator)}(?! )", line)) for line in lines)
    is_even = count >= 0.9 * len(lines)
    return width > 1, separator == "\t", 2 * unspaced > len(lines), is_even, width


def _refuse_a_tie(
    ranks: dict[str, tuple[bool, bool, bool, bool, int]], separators: list[str]
) -> None:
    if len(separators) > 1 and ranks[separators[0]][:-1] == ranks[separators[1]][:-1]:
        raise Unreadable(
            f"it has no header, and its cells could be separated by {separators[0]!r} or by "
            f"{separators[1]!r}; set the task's ingest.separator to one of them"
        )


def _has_row_names(body: Lines, separator: str, width: int) -> bool:
    """Whether the rows start with R's row names, for which the header has no cell."""
    lines = [line for _, line in body if line.strip()]
    rows = [split_line(line, separator) for line in lines]
    named = [
        row[0]
        for row, line in zip(rows, lines, strict=True)
        if len(row) == width + 1 and row[-1] and (row[0].isdecimal() or line.startswith('"'))
        if not line.startswith(f"{row[0]}{separator} ")  # which is prose
    ]
    return len(set(named)) > max(1, 0.8 * len(rows))


def _ends_empty(body: Lines, separator: str, width: int) -> bool:
    rows = (split_line(line, separator) for _, line in body)
    return any(len(row) == width and any(row) and not row[-1].strip() for row in rows)
