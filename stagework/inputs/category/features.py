"""One-hot features of a category, for the linear baseline."""

import numpy as np

from stagework.inputs.features import Features, dense_features
from stagework.store.columns import Table

_MOST_CATEGORIES = 500  # the commonest


def make_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    kept = np.argsort(-np.bincount(train["category"]), kind="stable")[:_MOST_CATEGORIES]

    def one_hot(block: Table) -> np.ndarray:
        return np.equal.outer(block["category"], kept).astype(np.float32)

    return dense_features("the categories", train.select("category"), order, classes, one_hot)
