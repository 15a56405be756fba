"""Make the trees' features: ranks of numbers, and target encodings of categories and texts."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from stagework.inputs.input import Arrays
from stagework.inputs.number.input import RANK
from stagework.store.columns import Table
from stagework.supervised.candidates.features import Features
from stagework.supervised.table.pairs import numbers_of

ENCODED = ("category", "terms", "embedding", "spectrum")
_MOST_TARGETS = 8  # the commonest labels, which get an encoding each
_FOLDS = 5
_SMOOTHING = 10  # examples at the overall mean that each category gets
_FEW_CATEGORIES = 40  # trees can single out any of so few, so their order tells them nothing new
_PENALTIES = (0.5, 2.0, 8.0, 32.0)  # of a ridge regression on a text or a photo
_MOST_TEXTS = 100_000


def tree_features(
    tables: list[Table], encoded_parts: Features, targets: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, Arrays]:
    """Return the features of the training and then the validation rows, and their encodings.

    The encodings are fitted to the training rows, and each of those is encoded without its fold.
    The numbers come first and then the encodings, each by name, as in `forest.Trees`.
    """
    targets = targets[:, np.argsort(-np.nansum(targets, 0), kind="stable")[:_MOST_TARGETS]]
    targets = np.nan_to_num(targets - np.nanmean(targets, 0))  # an unknown label says nothing
    folds = (positions * _FOLDS).astype(int)
    width = targets.shape[1]
    pieces = [(table, np.arange(len(table))) for table in tables]
    fitted, held_out = (encoded_parts.of_rows(some) for some in (pieces[:1], pieces[1:]))
    encodings, columns = {}, [numbers_of(tables, RANK)]
    for name, features in sorted(fitted.items()):
        part = name.rpartition(".")[2]
        penalty = None if part == "category" else _best_penalty(features, targets, folds)
        weights = encodings[name] = _encoding(features, targets, penalty)
        encoded = np.asarray(features @ weights)
        if part != "category" or len(weights) > _FEW_CATEGORIES:
            for fold in np.unique(folds) if np.ptp(folds) else ():
                inside, outside = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
                without = _encoding(features[outside], targets[outside], penalty)
                encoded[inside, :width] = features[inside] @ without[:, :width]
        columns.append(np.concatenate([encoded, np.asarray(held_out[name] @ weights)]))
    return np.concatenate(columns, 1, dtype=np.float32), encodings


def _best_penalty(features: Any, targets: np.ndarray, folds: np.ndarray) -> float:
    inside, outside = np.flatnonzero(folds == folds[0]), np.flatnonzero(folds != folds[0])

    def error(penalty: float) -> float:
        encoded = features[inside] @ _encoding(features[outside], targets[outside], penalty)
        # Trees ignore the scale, so shrinking must cost nothing.
        scale = max(np.vdot(encoded, targets[inside]), 0) / max(np.vdot(encoded, encoded), 1e-12)
        return float(np.square(scale * encoded - targets[inside]).mean())

    return min(_PENALTIES, key=error) if len(outside) else _PENALTIES[-1]


def _encoding(features: Any, targets: np.ndarray, penalty: float | None) -> np.ndarray:
    """Fit a linear map to the targets. A category has no penalty, and also gets its frequency."""
    if penalty is None:
        counts = np.asarray(features.sum(0)).T
        means = features.T @ targets / (counts + _SMOOTHING)
        return np.concatenate([means, np.log1p(counts)], 1, dtype=np.float32)
    rows = slice(None, None, len(targets) // _MOST_TEXTS + 1)
    ridge = Ridge(penalty, fit_intercept=False, tol=1e-3).fit(features[rows], targets[rows])
    return np.ascontiguousarray(ridge.coef_.reshape(targets.shape[1], -1).T, np.float32)
