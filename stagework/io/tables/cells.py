"""Cutting lines of CSV or TSV into cells, so that a stray quotation mark swallows no row."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

_MAY_CLOSE = re.compile(r'(?<!\\)"|"([,;|\t]|$)')
_ESCAPED = re.compile(r'\\(["\\])')

csv.field_size_limit(2**31 - 1)


class _Unclosed(Exception):
    pass


def _spellings(text: str, separator: str) -> Iterator[str]:
    """The line, then without spaces after its quotes, then with `\\"` as CSV writes it."""
    yield text
    yield (text := re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text))
    if '\\"' in text:
        yield _ESCAPED.sub(lambda found: found[1].replace('"', '""'), text)


def _quoted(text: str, separator: str, width: int | None = None) -> list[str] | None:
    """Split the line by the rules of CSV, or return None if its quoting breaks them."""
    other, is_unclosed = None, False
    for attempt in _spellings(text, separator):
        try:
            cells = next(
                csv.reader([attempt], delimiter=separator, strict=True, skipinitialspace=True)
            )
        except csv.Error as error:
            is_unclosed |= other is None and "unexpected end of data" in str(error)
            continue
        if width in (None, len(cells)):
            return cells
        other = other or cells
    if is_unclosed:
        raise _Unclosed
    return other


def split_line(line: str, separator: str) -> list[str]:
    try:
        return _quoted(line, separator) or line.split(separator)
    except _Unclosed:
        return line.split(separator)


def split_rows(
    lines: Iterable[tuple[int, str]], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and cells. `width` is the number of columns."""
    source = iter(lines)
    ahead: deque[tuple[int, str]] = deque()
    while entry := (ahead.popleft() if ahead else next(source, None)):
        number, line = entry
        plain = line.split(separator)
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
