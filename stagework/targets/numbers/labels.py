"""The mean and deviation of the training split's numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.store.columns import Table, each


def fit_numbers(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    values = np.fromiter(map(float, each(examples, train, "label")), np.float64)
    low, high = values.min(), values.max()
    with np.errstate(over="ignore"):
        mean, deviation = float(values.mean()), float(values.std())
    if low == high or not 0 < deviation < np.inf:
        raise StageworkError(
            f"the training split's numbers run from {low:.15g} to {high:.15g}, which leaves "
            "nothing that can be learnt. Check the label column and what ingest skipped."
        )
    say(
        f"Training numbers: from {low:.7g} to {high:.7g}, with the median {np.median(values):.7g}, "
        f"the mean {mean:.7g} and the deviation {deviation:.7g}"
    )
    return {"label_kind": "number", "label_mean": mean, "label_deviation": deviation}


def number_columns(cells: Collection[str], facts: dict[str, Any]) -> np.ndarray:
    """In their own units, and in double precision, which a date or a large price needs."""
    return np.fromiter(map(float, cells), np.float64, len(cells))
