"""Make the trees' features: ranks of numbers, and target encodings of categories and texts."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from stagework.inputs.input import Arrays
from stagework.inputs.number.input import RANK
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised.table.fitting import linear_features

_MOST_TARGETS = 8  # the commonest labels, which get an encoding each
_FOLDS = 5
_SMOOTHING = 10  # examples at the overall mean that each category gets
_FEW_CATEGORIES = 40  # trees can single out any of so few, so their order tells them nothing new
_PENALTIES = {"terms": 2.0, "embedding": 2.0}
_MOST_TEXTS = 100_000


def tree_features(
    train: Table, valid: Table, targets: np.ndarray, positions: np.ndarray, normaliser: Normaliser
) -> tuple[np.ndarray, Arrays]:
    """Return the features of the training and then the validation rows, and their encodings.

    The encodings are fitted to the training rows, and each of those is encoded without its fold.
    The columns are in the order of their names, as in `candidates.Trees`.
    """
    targets = targets[:, np.argsort(-targets.sum(0), kind="stable")[:_MOST_TARGETS]]
    targets, folds = targets - targets.mean(0), (positions * _FOLDS).astype(int)
    numbers = [name for name in train.columns if name.endswith(".number")]
    columns = {name: [table[name][..., RANK] for table in (train, valid)] for name in numbers}
    others = [name for name in train.columns if name not in numbers]
    fitted, held_out = (
        linear_features(table.select(*others), normaliser) for table in (train, valid)
    )
    encodings = {}
    for name, features in fitted.items():
        part = name.rpartition(".")[2]
        weights = encodings[name] = _encoding(part, features, targets)
        encoded = np.asarray(features @ weights)
        if part != "category" or len(weights) > _FEW_CATEGORIES:
            for fold in np.unique(folds) if np.ptp(folds) else ():
                inside, outside = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
                without = _encoding(part, features[outside], targets[outside])[
                    :, : targets.shape[1]
                ]
                encoded[inside, : targets.shape[1]] = features[inside] @ without
        columns[name] = [encoded, np.asarray(held_out[name] @ weights)]
    parts = [np.concatenate(columns[name], dtype=np.float32) for name in sorted(columns)]
    return np.concatenate(
        [np.zeros((len(train) + len(valid), 1), np.float32), *parts], 1
    ), encodings


def _encoding(part: str, features: Any, targets: np.ndarray) -> np.ndarray:
    """Fit a linear map from the features to the targets. A category also gets its frequency."""
    if part == "category":
        counts = np.asarray(features.sum(0)).T
        means = features.T @ targets / (counts + _SMOOTHING)
        return np.concatenate([means, np.log1p(counts)], 1, dtype=np.float32)
    rows = slice(None, None, len(targets) // _MOST_TEXTS + 1)
    ridge = Ridge(_PENALTIES[part], fit_intercept=False, tol=1e-3).fit(
        features[rows], targets[rows]
    )
    return np.ascontiguousarray(ridge.coef_.reshape(targets.shape[1], -1).T, np.float32)
