"""Fit a table's linear model, on binned numbers, one-hot categories, TF-IDF and embeddings."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from stagework.inputs.input import Arrays
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised.table.fitting import Problem, linear_features

_COSTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # as scikit-learn's C
_MOST_VALUES = 30_000_000  # rows times features times outputs; more rows add little
_FEWEST_ROWS = 10_000
_OF_TEXTS = 2.0  # texts have unit length, and need less of the penalty than a column does
_SURE = 10.0  # the logit of a label that all or no examples have


def fit_linear(train: Table, valid: Table, normaliser: Normaliser, order: np.ndarray) -> Arrays:
    """Fit on the first rows of `order`, with the penalty that suits validation best."""
    problem = Problem.of(normaliser.facts)

    def matrix(chunks: Table) -> tuple[Any, dict[str, Any]]:
        parts = linear_features(chunks, normaliser)
        scaled = (sparse.csr_matrix(part) * _scale(name) for name, part in parts.items())
        return sparse.hstack([sparse.csr_matrix((len(chunks), 1)), *scaled], "csr"), parts

    sample, parts = matrix(train.take(np.sort(order[:200])))
    most = max(_MOST_VALUES * sample.shape[0] // max(sample.nnz * problem.outputs, 1), _FEWEST_ROWS)
    train, valid = train.take(np.sort(order[:most])), valid.take(np.arange(len(valid))[:most])
    features, held_out = matrix(train)[0], matrix(valid)[0]

    def tuned(emphasis: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Lower the penalty while the validation loss falls. It is less for emphasised features."""
        models, scaled = _models(problem), features @ sparse.diags(emphasis)
        best = np.inf, np.zeros(0), np.zeros(0)
        for cost in _COSTS:
            weights, bias = _fit(models, scaled, train["label"], problem, cost)
            weights = weights * emphasis[:, None]
            loss = problem.loss(held_out @ weights + bias, problem.targets(valid["label"]))
            if loss >= best[0]:
                break
            best = loss, weights, bias
        return best

    fits = [tuned(np.ones(features.shape[1]))]
    # Where few of many features matter, a second fit that favours them acts like a lasso.
    if (sizes := np.linalg.norm(fits[0][1], axis=1)).any():
        fits.append(tuned(sizes**2 / np.sqrt(np.mean(sizes**4))))
    _, weights, bias = min(fits, key=lambda fit: fit[0])
    arrays, start = {"bias": problem.as_outputs(bias)}, 1
    for name, part in parts.items():
        arrays[name] = problem.as_outputs(
            weights[start : (start := start + part.shape[1])] * _scale(name)
        )
    return arrays


def _scale(name: str) -> float:
    return _OF_TEXTS if name.endswith((".terms", ".embedding")) else 1.0


def _models(problem: Problem) -> list[LogisticRegression]:
    count = problem.outputs if problem.kind == "multilabel" else 1
    return [LogisticRegression(max_iter=150, warm_start=True) for _ in range(count)]


def _fit(
    models: list[LogisticRegression],
    features: Any,
    labels: np.ndarray,
    problem: Problem,
    cost: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, shaped (features, logits), and the bias."""
    if problem.kind == "number":
        ridge = Ridge(1 / cost, max_iter=300).fit(features, problem.targets(labels)[:, 0])
        return ridge.coef_[:, None], np.array([ridge.intercept_])
    weights, biases = [], []
    for model, column in zip(models, labels.reshape(len(labels), -1).T, strict=True):
        if column.min() == column.max():
            weights.append(np.zeros((1, features.shape[1])))
            biases.append([_SURE if column[0] else -_SURE])
            continue
        with warnings.catch_warnings(action="ignore"):  # stopping short of convergence bounds time
            model.set_params(C=cost).fit(features, column)
        weights.append(model.coef_)
        biases.append(model.intercept_)
    return np.concatenate(weights).T.copy(), np.concatenate(biases)
