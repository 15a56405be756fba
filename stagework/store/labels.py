"""Labels as the examples hold them: a text, whatever their kind."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, choices, listing

MOST_LABELS = 25_000  # ImageNet-21k has fewer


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


def plain_label(text: str) -> str:
    """The label as it is spelt, without differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def canonical_label(text: str) -> str:
    """What the spellings of one label have in common."""
    label = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").lower().split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", label)  # a spreadsheet's 1.0 is the label 1


def spelt_labels(facts: Mapping[str, Any]) -> list[str]:
    """A normaliser's labels as people are shown them."""
    return [facts.get("spellings", {}).get(label, label) for label in facts.get("labels", [])]


def spelt_cell(cell: str, meta: Mapping[str, Any]) -> str:
    """An example's `label` as people are shown it. `meta` is the examples'."""
    if not (spellings := meta.get("spellings")):
        return cell
    if label_kind(meta) == "multilabel":
        return joined_labels(spellings.get(label, label) for label in separate_labels(cell))
    return spellings.get(cell, cell)


def label_kind(facts: Mapping[str, Any]) -> str:
    """From the examples' `meta`, or from a normaliser's facts."""
    return facts.get("label_kind", "class")


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Whole numbers come first, by their value."""
    return sorted(labels, key=lambda label: (len(label) if label.isdecimal() else 1 << 20, label))


def joined_labels(labels: Iterable[str]) -> str:
    """Several labels as `a|b`, or as a JSON list where that would be misread."""
    names = sorted_labels(labels)
    if any("|" in name or name.startswith("[") for name in names):
        return json.dumps(names, ensure_ascii=False)
    return "|".join(names)


def separate_labels(joined: str) -> list[str]:
    return json.loads(joined) if joined.startswith("[") else joined.split("|") if joined else []


def value_counts(mask: np.ndarray) -> np.ndarray:
    """How often each byte occurs. In pieces, since `bincount` takes eight bytes for each."""
    pieces = np.array_split(mask.ravel(), 1 + (mask.size >> 20))
    return np.sum([np.bincount(piece, minlength=256) for piece in pieces], 0)


def label_index(label: str, labels: list[str], key: str) -> int:
    for spelling in (plain_label(label), canonical_label(label)):
        if spelling in labels:
            return labels.index(spelling)
    raise StageworkError(f"{key}: there is no label '{label}'. {choices(label, labels)}")
