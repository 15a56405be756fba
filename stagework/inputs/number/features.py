"""Features of a number, for the linear baseline."""

import numpy as np

from stagework.inputs.features import Features, dense_features
from stagework.store.columns import Table


def make_features(train: Table, examples: Table, order: np.ndarray, classes: int) -> Features:
    table = train.select("number")
    return dense_features("the numbers", table, order, classes, lambda block: block["number"])
