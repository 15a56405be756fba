"""A linear classifier for each label, with one regularisation chosen on validation."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse, special

from stagework.store.columns import Table
from stagework.targets.classes.linear import LOGISTIC_COSTS, Scorer, linear_classifier
from stagework.targets.multilabel.measures import choose_thresholds, macro_f1

_SVM_COSTS = (0.03, 0.1, 0.3, 1.0)
_MARGIN_TO_LOGIT = 3  # roughly; the thresholds make up for the rest
_SURE = 20.0  # the logit of a label that every example has


def fit_linear(
    train: Any, truth: Table, valid: Any, valid_truth: Table, headline: str | None = None
) -> tuple[Scorer, str]:
    is_sparse, marks = sparse.issparse(train), valid_truth["label"].astype(bool)
    best: tuple[float, float, np.ndarray, np.ndarray] | None = None
    for cost in _SVM_COSTS if is_sparse else LOGISTIC_COSTS:
        weights = np.stack([_fit(train, column, cost) for column in truth["label"].T], 1)
        probabilities = _probabilities(valid, weights)
        thresholds = choose_thresholds(probabilities, marks)
        f1 = macro_f1(Table({"label": marks, "predicted": probabilities >= thresholds}))
        if best is not None and f1 < best[0]:
            break
        best = f1, cost, weights, thresholds
    assert best is not None
    f1, cost, weights, thresholds = best

    def score(features: Any, truth: Table) -> dict[str, np.ndarray]:
        probabilities = _probabilities(features, weights)
        return {
            "label": truth["label"].astype(bool),
            "probabilities": probabilities,
            "predicted": probabilities >= thresholds,
        }

    kind = "a linear SVM" if is_sparse else "logistic regression"
    return score, f"{kind} for each label (C = {cost:g}, validation macro_f1 {f1:.4f})"


def _fit(features: Any, marks: np.ndarray, cost: float) -> np.ndarray:
    """Return the weights of one label's logit, followed by its bias."""
    if marks.min() == marks.max():
        return np.append(np.zeros(features.shape[1]), _SURE if marks[0] else -_SURE).astype("f4")
    with warnings.catch_warnings(action="ignore"):  # stopping short of convergence bounds time
        model = linear_classifier(features).set_params(C=cost).fit(features, marks)
    scale = _MARGIN_TO_LOGIT if sparse.issparse(features) else 1
    return (scale * np.append(model.coef_, model.intercept_)).astype(np.float32)


def _probabilities(features: Any, weights: np.ndarray) -> np.ndarray:
    return special.expit(features @ weights[:-1] + weights[-1]).astype(np.float32)
