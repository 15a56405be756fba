"""What kind of label a column holds, judged from its cells and its name."""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from stagework.core.errors import Unreadable
from stagework.sources.labels.lists import SEPARATORS, list_items, separates
from stagework.sources.labels.numbers import is_missing, parse_number

_MOST_STEPS_OF_A_RATING = 11
_WHOLE_LIST = re.compile(r"\d+( ?[,;| ] ?\d+)*")
_MEASURE_WORD = re.compile(
    r"(?<![a-z])(age|year|count|price|cost|amount|score|points|rating|value|size|length|weight"
    r"|height|duration|time|days|number)s?(?![a-z])"
)
_PLURAL_WORD = re.compile("tags|genres|labels|categories|topics|emotions|keywords")
_CLASS_WORD = re.compile(r"class|categor|intent|topic|code|type|(?<![a-z])id(?![a-z])")


class Guess(NamedTuple):
    kind: str
    reason: str  # goes on from "the labels"
    other: str | None = None  # the kind that they could also be


def guess_kind(cells: Counter[str], column: str) -> Guess:
    filled = Counter({cell: count for cell, count in cells.items() if not is_missing(cell)})
    lists = [cell for cell in filled if _is_list(cell)]
    if 2 * sum(filled[cell] for cell in lists) > filled.total():
        return Guess("multilabel", f"are lists, such as '{max(lists, key=len)[:40]}'", "class")
    if numbered := _numbered_lists(filled):
        return numbered
    numbers = Counter({cell: count for cell, count in filled.items() if parse_number(cell).values})
    if len(numbers) > 2 and numbers.total() >= 0.9 * filled.total():
        return _of_numbers(numbers, column.lower())
    names = {cell.lower() for cell in filled}
    is_plural = bool(_PLURAL_WORD.search(column.lower()))
    for separator in SEPARATORS:
        sample = next((cell for cell, _ in filled.most_common() if separator in cell), None)
        if sample and ((is_sure := separates(names, separator)) or is_plural):
            reason = f"come several to a cell, as in '{sample[:40]}'"
            return Guess("multilabel", reason, None if is_sure else "class")
    joined = sum(any(separator in name for separator in SEPARATORS) for name in names)
    may_be_several = 2 * joined > len(names) or (is_plural and separates(names, " "))
    return Guess("class", f"have {len(names):,} values", "multilabel" if may_be_several else None)


def _is_list(cell: str) -> bool:
    with suppress(Unreadable):
        return list_items(cell) is not None and not parse_number(cell).values
    return False


def _numbered_lists(cells: Counter[str]) -> Guess | None:
    """Labels such as '3,10' and '1,4,7', of which the first could also have a decimal comma."""
    if not all(map(_WHOLE_LIST.fullmatch, cells)):
        return None
    several = {cell: re.findall(r"\d+", cell) for cell in cells if not cell.isdecimal()}
    if no_numbers := [cell for cell in several if not parse_number(cell).values]:
        return Guess("multilabel", f"come several to a cell, as in '{no_numbers[0][:40]}'")
    parts = {part for own in several.values() for part in own}
    # Decimals have digits that are no label, repeat a digit, or are all halves.
    if (
        2 * len(parts & cells.keys()) > len(parts)
        and all(len(set(own)) == len(own) for own in several.values())
        and len({own[-1] for own in several.values()} - {"0", "5"}) > 1
    ):
        sample = next(iter(several))
        return Guess("multilabel", f"come several to a cell, as in '{sample}'", "number")
    return None


def _of_numbers(cells: Counter[str], column: str) -> Guess:
    written = {cell: parse_number(cell) for cell in cells}
    if _CLASS_WORD.search(column) and not _MEASURE_WORD.search(column):
        return Guess("class", f"are {len(cells):,} numbers under a name for classes", "number")
    for cell, (values, unit) in written.items():
        if unit or not all(value.is_integer() for value in values.values()):
            return Guess("number", f"are measurements, such as '{cell}'")
    if padded := [cell for cell in cells if re.fullmatch(r"0\d+", cell)]:
        return Guess("class", f"are codes, such as '{padded[0]}'")
    whole = {int(next(iter(values.values()))) for values, _ in written.values()}
    low, high = min(whole), max(whole)
    reason = f"are {len(whole):,} whole numbers from {low:,} to {high:,}"
    are_numbered = low in (0, 1) and len(whole) > 0.9 * (high - low)
    is_few = len(whole) <= _MOST_STEPS_OF_A_RATING
    if cells.total() < (2 if are_numbered else 3) * len(whole) and not (is_few and are_numbered):
        return Guess("number", f"{reason}, which hardly repeat")
    if is_few or (are_numbered and not _MEASURE_WORD.search(column)):
        return Guess("class", reason, "number")
    return Guess("number", reason, "class")
