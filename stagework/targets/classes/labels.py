"""Finding the classes of the training split, and numbering them."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.store.columns import Table, each
from stagework.store.labels import sorted_labels, spelt_cell


def fit_classes(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    """Return the normaliser's `labels` and `label_counts`."""
    counts = Counter(each(examples, train, "label"))
    labels = sorted_labels(counts)
    unseen: dict[str, str] = {}
    for label, row in zip(each(examples, held_out, "label"), held_out, strict=True):
        if label not in counts:
            unseen.setdefault(label, examples["id"][row])
    found = listing(f"'{spelt_cell(label, examples.meta)}' ({counts[label]:,})" for label in labels)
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


def class_columns(cells: Collection[str], facts: dict[str, Any]) -> np.ndarray:
    """Number the labels. One that training never saw becomes -1."""
    number_of = {label: number for number, label in enumerate(facts["labels"])}
    return np.array([number_of.get(label, -1) for label in cells], np.int32)
