"""A linear classifier from scikit-learn, with its regularisation chosen on validation."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from stagework.store.columns import Table
from stagework.targets.classes.calibration import calibrated_columns, fit_calibration

Scorer = Callable[[Any, Table], dict[str, np.ndarray]]  # from features and truth to results

_SVM_COSTS = (0.3, 1.0, 0.1, 0.03)
LOGISTIC_COSTS = (0.001, 0.01, 0.1, 1.0)


def linear_classifier(features: Any) -> Any:
    """Return an SVM for sparse features, which it suits better, else logistic regression."""
    if sparse.issparse(features):
        return LinearSVC(dual=True, tol=0.1, max_iter=100, random_state=0)
    return LogisticRegression(max_iter=100, warm_start=True)


def fit_linear(train: Any, truth: Table, valid: Any, valid_truth: Table) -> tuple[Scorer, str]:
    model, is_sparse = linear_classifier(train), sparse.issparse(train)
    best, best_rank = model, (-1.0, 0.0)
    for cost in _SVM_COSTS if is_sparse else LOGISTIC_COSTS:
        with warnings.catch_warnings(action="ignore"):  # stopping short of convergence bounds time
            model.set_params(C=cost).fit(train, truth["label"])
        probabilities, labels = _probabilities(model, valid), valid_truth["label"]
        right = probabilities[np.arange(len(labels)), labels]
        # A small validation split gives ties. An SVM has no likelihood to break them with.
        likelihood = 0.0 if is_sparse else float(np.log(right.clip(1e-12)).mean())
        if (rank := (float((probabilities.argmax(1) == labels).mean()), likelihood)) > best_rank:
            best, best_rank = deepcopy(model), rank

    calibration = fit_calibration(_probabilities(best, valid), valid_truth["label"])

    def score(features: Any, truth: Table) -> dict[str, np.ndarray]:
        plain = Table({"probabilities": _probabilities(best, features)})
        columns = calibrated_columns(plain, calibration, keep_ranking=len(best.classes_) == 2)
        return {"label": truth["label"].astype(np.int64), **columns}

    kind = "a linear SVM" if is_sparse else "logistic regression"
    return score, f"{kind} (C = {best.C:g}, validation accuracy {best_rank[0]:.4f})"


def _probabilities(model: Any, features: Any) -> np.ndarray:
    """Return the softmax of the scores. An SVM's are only a ranking until calibrated."""
    scores = model.decision_function(features)
    if scores.ndim == 1:
        scores = np.stack([np.zeros_like(scores), scores], 1)
    return special.softmax(scores, axis=1).astype(np.float32)
