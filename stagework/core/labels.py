"""Class labels, which are the same whatever their case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from stagework.core.errors import StageworkError, choices, listing


def canonical_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", text).replace("\u2212", "-").lower().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # a spreadsheet's 1.0 is the label 1


def label_index(label: str, labels: list[str], key: str) -> int:
    if canonical_label(label) not in labels:
        raise StageworkError(f"{key}: there is no label '{label}'. {choices(label, labels)}")
    return labels.index(canonical_label(label))


def fit_labels(train: Iterable[str], held_out: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The normaliser's facts about labels. `held_out` gives each example's label and id."""
    counts = Counter(train)
    labels = sorted(counts, key=lambda label: (len(label) if label.isdecimal() else 1 << 20, label))
    unseen: dict[str, str] = {}
    for label, example in held_out:
        if label not in counts:
            unseen.setdefault(label, example)
    found = listing(f"'{label}' ({counts[label]:,})" for label in labels)
    if unseen:
        where = listing(
            (f"'{label}' (first at {example})" for label, example in unseen.items()), 10
        )
        raise StageworkError(
            f"the validation or test split has labels that the training split lacks: {where}. "
            f"The training labels are {found}. Correct those examples, or add some for training."
        )
    if len(labels) < 2:
        raise StageworkError(
            f"the training split has only the label {found}, and a classifier needs two or more. "
            "Check the label column and what ingest skipped."
        )
    return {"labels": labels, "label_counts": [counts[label] for label in labels]}
