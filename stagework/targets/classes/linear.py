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
from stagework.targets.classes.measures import overall_measures

Scorer = Callable[[Any, Table], dict[str, np.ndarray]]  # from features and truth to results

_SVM_COSTS = (0.3, 1.0, 0.1, 0.03)
LOGISTIC_COSTS = (0.001, 0.01, 0.1, 1.0)


def linear_classifier(features: Any) -> Any:
    """Return an SVM for sparse features, which it suits better, else logistic regression."""
    if sparse.issparse(features):
        return LinearSVC(dual=True, tol=0.1, max_iter=100, random_state=0)
    return LogisticRegression(max_iter=100, warm_start=True)


def fit_linear(
    train: Any, truth: Table, valid: Any, valid_truth: Table, headline: str | None = None
) -> tuple[Scorer, str]:
    model, is_sparse = linear_classifier(train), sparse.issparse(train)
    labels, measures = valid_truth["label"], overall_measures(np.bincount(truth["label"]))
    name = headline if headline in measures else "macro_f1" if headline else "accuracy"
    fits = []
    for cost in _SVM_COSTS if is_sparse else LOGISTIC_COSTS:
        with warnings.catch_warnings(action="ignore"):  # stopping short of convergence bounds time
            model.set_params(C=cost).fit(train, truth["label"])
        probabilities = _probabilities(model, valid)
        calibration = fit_calibration(probabilities, labels, headline=headline)
        columns = calibrated_columns(Table({"probabilities": probabilities}), calibration, True)
        value = np.nan_to_num(measures[name].compute(Table(columns | {"label": labels})))
        # A small validation split gives ties. An SVM has no likelihood to break them with.
        right = probabilities[np.arange(len(labels)), labels]
        likelihood = 0.0 if is_sparse else float(np.log(right.clip(1e-12)).mean())
        fits.append(((value, likelihood), deepcopy(model), calibration))
        fits = [max(fits, key=lambda fit: fit[0])]
    (((value, _), best, calibration),) = fits

    def score(features: Any, truth: Table) -> dict[str, np.ndarray]:
        plain = Table({"probabilities": _probabilities(best, features)})
        columns = calibrated_columns(plain, calibration, keep_ranking=len(best.classes_) == 2)
        return {"label": truth["label"].astype(np.int64), **columns}

    kind = "a linear SVM" if is_sparse else "logistic regression"
    return score, f"{kind} (C = {best.C:g}, validation {name} {value:.4f})"


def _probabilities(model: Any, features: Any) -> np.ndarray:
    """Return the softmax of the scores. An SVM's are only a ranking until calibrated."""
    scores = model.decision_function(features)
    if scores.ndim == 1:
        scores = np.stack([np.zeros_like(scores), scores], 1)
    return special.softmax(scores, axis=1).astype(np.float32)
