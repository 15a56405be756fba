"""The preprocessor of the table preset."""

import numpy as np

from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised import preprocessor


class Preprocessor(preprocessor.Preprocessor):
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        normaliser = super().fit(examples, train, held_out)
        normaliser.facts |= {"examples": len(train), "rows_recur": examples.meta["rows_recur"]}
        return normaliser
