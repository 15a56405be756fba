"""Check, compare and spell stored labels. Each is one text, whatever its kind."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, Unreadable, choices, listing
from stagework.store.label_kinds import DEFAULT_KIND, kind_named

MOST_LABELS = 25_000  # ImageNet-21k has fewer
LONGEST_LABEL = 1000  # characters
UNLABELLED_TABLE = "no row of this table has a label"  # as in a competition's test file
UNKNOWN = "  (unknown)"  # follows one of several labels. No name has two spaces in a row
UNKNOWN_MARK = 2  # stands for such a label among the zeros and ones of a chunk
_FEWEST_TO_JUDGE = 50  # labels, before it matters that they hardly repeat


def check_labels(counts: Counter[str], key: str, may_be_unique: bool) -> None:
    """Refuse what are more likely ids or texts than labels. `key` is the task's `ingest`."""
    problem = None
    if len(counts) > MOST_LABELS:
        problem = f"the limit is {MOST_LABELS:,}"
    elif not may_be_unique and _FEWEST_TO_JUDGE < len(counts) > 0.9 * counts.total():
        problem = "hardly any occurs twice"
    if problem:
        raise StageworkError(
            f"the data has {len(counts):,} different labels, such as "
            f"{listing(label[:40] for label in islice(counts, 3))}, and {problem}. Check that "
            f"the label column does not hold ids, texts or numbers ({key}.label and .label_kind)."
        )


def within_limit(label: str) -> str:
    if len(label) > LONGEST_LABEL:
        raise Unreadable(f"a label is above the limit of {LONGEST_LABEL:,} characters")
    return label


def plain_label(text: str) -> str:
    """Remove the differences in a label's spelling that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def canonical_label(text: str) -> str:
    """Reduce a label to the form that all of its spellings share."""
    label = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").lower().split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", label)  # a spreadsheet's 1.0 is the label 1


def only_item(cell: str) -> str | None:
    """Return the name in a list of one, such as `["a"]` or `['a']`, or None for any other cell."""
    if quoted := re.fullmatch(r"\[ ?'([^'\\]+)' ?\]", cell):
        return quoted[1]
    with suppress(ValueError, RecursionError):
        match json.loads(cell, parse_int=str) if cell.startswith("[") else None:
            case [str(name)]:
                return name
    return None


def spelt_labels(facts: Mapping[str, Any]) -> list[str]:
    """Return a normaliser's labels in the user's spelling."""
    return [facts.get("spellings", {}).get(label, label) for label in facts.get("labels", [])]


def spelt_cell(cell: str, meta: Mapping[str, Any]) -> str:
    """Return an example's `label` in the user's spelling. `meta` is the examples'."""
    spellings = meta.get("spellings")
    return kind_named(label_kind(meta)).spelt(cell, spellings) if spellings else cell


def label_kind(facts: Mapping[str, Any]) -> str:
    """Read the kind's name from the examples' `meta`, or from a normaliser's facts."""
    return facts.get("label_kind", DEFAULT_KIND)


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Sort whole numbers by their value, and the other labels after them."""
    return sorted(labels, key=lambda label: (len(label) if label.isdecimal() else 1 << 20, label))


def joined_labels(labels: Iterable[str]) -> str:
    """Join several labels as `a|b`, or as a JSON list where that would be misread."""
    names = sorted_labels(labels)
    if any("|" in name or name.startswith("[") for name in names):
        return json.dumps(names, ensure_ascii=False)
    return "|".join(names)


def separate_labels(joined: str) -> list[str]:
    return json.loads(joined) if joined.startswith("[") else joined.split("|") if joined else []


def value_counts(mask: np.ndarray) -> np.ndarray:
    """Count each byte value, in pieces, since `bincount` copies its input as 64-bit integers."""
    pieces = np.array_split(mask.ravel(), 1 + (mask.size >> 20))
    return np.sum([np.bincount(piece, minlength=256) for piece in pieces], 0)


def label_index(label: str, labels: list[str], key: str) -> int:
    for spelling in (plain_label(label), canonical_label(label)):
        if spelling in labels:
            return labels.index(spelling)
    raise StageworkError(f"{key}: there is no label '{label}'. {choices(label, labels)}")
