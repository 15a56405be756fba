"""Build the linear baseline's features. Their size is bounded, however large the data is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from stagework.store.columns import Table

_MOST_VALUES = 20_000_000
_MOST_ROWS_TIMES_CLASSES = 4_000_000


@dataclass(frozen=True)
class Features:
    about: str
    rows: np.ndarray  # of the training split: all of them, or a sample
    train: Any  # those rows' features, dense or sparse
    of: Callable[[Table], Any]  # for a block of any split's chunks


def dense_features(
    about: str, train: Table, order: np.ndarray, classes: int, values: Callable[[Table], np.ndarray]
) -> Features:
    width = values(train.take(order[:1])).shape[1]
    rows = sample_rows(
        order, min(_MOST_VALUES // width, _MOST_ROWS_TIMES_CLASSES // classes), classes
    )
    raw = np.concatenate([values(block) for _, block in train.blocks(rows)])
    # Pixels share one scale: dividing each by its own deviation would blow up the dull ones.
    scaler = StandardScaler(with_std="embedding" in train).fit(raw)
    scale = 1.0 if "embedding" in train else 1 / (float(raw.std()) or 1.0)
    return Features(
        about,
        rows,
        scaler.transform(raw) * scale,
        lambda block: scaler.transform(values(block)) * scale,
    )


def sample_rows(order: np.ndarray, most: int, classes: int) -> np.ndarray:
    return np.sort(order[: max(most, classes)])
