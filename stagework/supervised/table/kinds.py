"""Infer what a table's column holds from its name and a sample of its cells."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stagework.inputs.number.cells import around_number, is_number
from stagework.sources.tables.column_names import is_id_name, person_rank, words
from stagework.sources.tables.dates import looks_like_date
from stagework.sources.tables.numbers import is_missing
from stagework.supervised.table.named_files import FILE_KINDS

IGNORED = "ignore"
MOST_STRAYS = 20  # distinct words among a number's or a date's cells
_MOST_STRAY_SHARE = 0.05  # with more, the words must be few beside the distinct numbers
_FEWEST_IDS, _MOST_ROWS_OF_AN_ID = 20, 20
_FEWEST_TEXTS = 6
_CODE = re.compile(r"\b(zip|zipcode|post ?code|postal|plz|code)\b")
_WHOLE = re.compile(r"\d+(\.0)?")
_ROW_NUMBER = re.compile(r"unnamed \d+|index|idx|row( (number|no|num))?")
_AN_ID = "an identifier"


class Kind(NamedTuple):
    name: str  # an input's kind, or `IGNORED`
    reason: str = ""  # why it is ignored, or is no number


def share(cells: Counter[str], holds: Callable[[str], object]) -> float:
    return sum(count for cell, count in cells.items() if holds(cell)) / cells.total()


def filled_cells(cells: Sequence[str]) -> Counter[str]:
    return Counter({cell: count for cell, count in Counter(cells).items() if not is_missing(cell)})


def other_unit(filled: Counter[str]) -> tuple[str, str] | None:
    """Find what stands before and after nearly all the numbers, as in `18.9 kmpl`."""
    around = Counter[tuple[str, str]]()
    for cell, count in filled.items():
        around[around_number(cell)] += count
    (before, after), count = around.most_common(1)[0]
    # Letters before a number make a code, such as C85, and so may a single one after it.
    is_unit = not re.search("[A-Za-z#]", before) and (before or len(after) > 1)
    return (before, after) if is_unit and count >= 0.8 * filled.total() else None


def infer_kind(name: str, cells: Sequence[str]) -> Kind:
    """`cells` are in the order of their rows."""
    filled = filled_cells(cells)
    if len(set(cells)) < 2 or (not filled and len(set(cells) - {""}) < 2):
        return Kind(IGNORED, "constant")
    if not filled:
        return Kind("category")
    endings = Counter(posixpath.splitext(cell)[1].lower() for cell in filled.elements())
    for kind, own in FILE_KINDS.items():
        if share(endings, own.__contains__) >= 0.8:
            is_remote = share(filled, lambda cell: "://" in cell) > 0.5
            return Kind(IGNORED, "web addresses") if is_remote else Kind(kind)
    if _are_mostly(filled, looks_like_date) and not is_id_name(name):
        return Kind("date")
    if _are_mostly(filled, is_number):
        return _of_numbers(name, cells, filled)
    is_prose = share(filled, _has_words) >= 0.3
    if not is_prose and (person_rank(name) is not None or is_id_name(name)):
        return _of_ids(name, filled)
    if len(filled) >= _FEWEST_TEXTS and other_unit(filled):
        return Kind("number")
    is_varied = len(filled) > 1000 or len(filled) >= max(0.2 * filled.total(), _FEWEST_TEXTS)
    if is_prose and is_varied:
        return Kind("text")
    if share(filled, is_number) >= 0.5 and len(filled) >= _FEWEST_IDS:
        odd = next(cell for cell in filled if not is_number(cell))
        return Kind("category", f"cells such as '{odd[:40]}' are no numbers")
    if _is_unique(filled) and len(filled) >= _FEWEST_IDS:
        are_names = share(filled, lambda cell: " " in cell and _is_lettered(cell)) >= 0.5
        return Kind("text") if are_names else Kind(IGNORED, _AN_ID)
    return Kind("category")


def _are_mostly(filled: Counter[str], holds: Callable[[str], object]) -> bool:
    strays = [cell for cell in filled if not holds(cell)]
    stray_share = sum(map(filled.__getitem__, strays)) / filled.total()
    are_few = len(strays) <= min(MOST_STRAYS, len(filled) / 10)
    return stray_share <= _MOST_STRAY_SHARE or (are_few and stray_share < 0.5)


def _is_unique(filled: Counter[str]) -> bool:
    return len(filled) > 0.9 * filled.total()


def _is_lettered(cell: str) -> bool:
    """Whether it has a word, unlike a postcode or a telephone number."""
    return bool(re.search(r"(?<!\w)[^\W\d_]{2,}(?!\w)", cell))


def _has_words(cell: str) -> bool:
    """Whether it has three words, or is a phrase in a script without spaces."""
    has_spaces = cell.count(" ") >= 2 and _is_lettered(cell)
    return has_spaces or len(cell.encode()) > 2 * len(cell) > 16


def _of_ids(name: str, filled: Counter[str]) -> Kind:
    """Few ids with many rows each, such as those of shops, are a category."""
    is_rare = filled.total() <= _MOST_ROWS_OF_AN_ID * len(filled) and not _CODE.search(words(name))
    is_many = len(filled) >= _FEWEST_IDS and (is_rare or person_rank(name) is not None)
    return Kind(IGNORED, _AN_ID) if is_many or _is_unique(filled) else Kind("category")


def _of_numbers(name: str, cells: Sequence[str], filled: Counter[str]) -> Kind:
    if not all(map(_WHOLE.fullmatch, filter(is_number, filled))):
        return Kind("number")
    values = np.array([cell for cell in cells if _WHOLE.fullmatch(cell)], float)
    steps, plain = np.diff(values), words(name)
    if _is_unique(filled) and len(filled) >= _FEWEST_IDS:
        # Rows may have been sampled or filtered since they were numbered.
        counts_up = np.mean(steps > 0) > 0.99 and np.mean(steps == 1) > 0.5
        if counts_up or _ROW_NUMBER.fullmatch(plain):
            return Kind(IGNORED, "a row number")
    # `floor number` is a quantity and `account number` is not. `paid` and `humid` only end in id.
    may_count = re.search(r"\b(no|nr|num|number)$", plain) and np.median(values) < 1000
    is_word = re.search(r"[a-z](uid|[aeiou]id|pid|mid)$", plain)
    if person_rank(name) is not None or (is_id_name(name) and not (may_count or is_word)):
        return _of_ids(name, filled)
    is_padded = any(re.match(r"0\d+$", cell) for cell in filled)
    return Kind("category" if is_padded or _CODE.search(plain) else "number")
