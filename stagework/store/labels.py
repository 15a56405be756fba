"""Class labels, which are the same whatever their case and spacing."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, choices, listing
from stagework.core.log import say
from stagework.store.columns import Table, each


def canonical_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").lower().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # a spreadsheet's 1.0 is the label 1


def label_index(label: str, labels: list[str], key: str) -> int:
    if canonical_label(label) not in labels:
        raise StageworkError(f"{key}: there is no label '{label}'. {choices(label, labels)}")
    return labels.index(canonical_label(label))


def fit_labels(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    """The normaliser's facts about labels."""
    counts = Counter(each(examples, train, "label"))
    labels = sorted(counts, key=lambda label: (len(label) if label.isdecimal() else 1 << 20, label))
    unseen: dict[str, str] = {}
    for label, row in zip(each(examples, held_out, "label"), held_out, strict=True):
        if label not in counts:
            unseen.setdefault(label, examples["id"][row])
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
    say(f"Training labels: {found}")
    return {"labels": labels, "label_counts": [counts[label] for label in labels]}
