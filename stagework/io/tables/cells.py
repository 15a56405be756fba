"""Cutting lines of CSV or TSV into cells, so that a stray quotation mark swallows no row."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

_MOST_LINES_IN_A_CELL = 2000

csv.field_size_limit(2**31 - 1)


class _Unclosed(Exception):
    pass


def _quoted(text: str, separator: str) -> list[str] | None:
    """Split the line by the rules of CSV, or return None if its quoting breaks them."""
    for attempt in (text, re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text)):
        try:
            return next(
                csv.reader([attempt], delimiter=separator, strict=True, skipinitialspace=True)
            )
        except csv.Error as error:
            if "unexpected end of data" in str(error):
                raise _Unclosed from None
    return None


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
            cells = _quoted(line, separator) if '"' in line else plain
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
    lines = [first]
    while len(lines) <= _MOST_LINES_IN_A_CELL:
        if len(ahead) < len(lines):
            if (entry := next(source, None)) is None:
                return None
            ahead.append(entry)
        lines.append(ahead[len(lines) - 1][1])
        if '"' not in lines[-1]:
            continue
        try:
            cells = _quoted("\n".join(lines), separator)
        except _Unclosed:
            continue
        # Texts hold commas but hardly tabs, so lines with a row's worth of tabs are rows.
        are_rows = separator == "\t" and min(first.count("\t"), lines[-1].count("\t")) >= width - 1
        if cells is None or are_rows or any(cell.strip() for cell in cells[width:]):
            return None
        for _ in lines[1:]:
            ahead.popleft()
        return cells
    return None
