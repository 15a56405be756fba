"""Fit a linear model, with its penalty chosen by cross-validation, and refit it on all rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from stagework.inputs.input import Arrays
from stagework.store.columns import Table
from stagework.store.labels import UNKNOWN_MARK
from stagework.supervised.candidates.features import GRID_SIDES, Parts, part_of
from stagework.supervised.candidates.folds import Fit, Folds
from stagework.supervised.candidates.problem import Problem

_STEPS = range(-6, 8)  # scikit-learn's C is the square root of ten to one of these powers
_LEAST_GAIN = 0.002  # the part of the loss that a further step must save
_TUNING_ROWS = 1000  # held-out rows that suffice to choose the penalty
_OF_TEXTS = 2.0  # in a table, texts have unit length, and need less of the penalty than a column
_SURE = 10.0  # the logit of a label that all or no examples have

Line = tuple[np.ndarray, np.ndarray]  # the weights, shaped (features, logits), and the bias


def fit_linear(parts: Parts, folds: Folds, problem: Problem, is_table: bool) -> Fit:
    features, scales, centre = _joined(parts, is_table)
    is_svm = not is_table and sparse.issparse(features) and problem.kind != "number"
    labels, targets = folds.truth["label"], problem.targets(folds.truth["label"])
    # The "fold" after those that are scored holds nothing out.
    held_out = [*folds.held_out, np.zeros(len(labels), bool), *folds.rest]
    is_known = labels >= 0 if problem.kind == "class" else np.ones(len(labels), bool)

    @cache
    def fitted(fold: int, *steps: int) -> Line:
        """Fit without the fold. A second step favours the first fit's features, like a lasso."""
        rows = np.flatnonzero(~held_out[fold] & is_known)
        chosen, emphasis = features[rows], np.ones(features.shape[1])
        if len(steps) > 1 and (sizes := np.linalg.norm(fitted(fold, steps[0])[0], axis=1)).any():
            emphasis = sizes**2 / np.sqrt(np.mean(sizes**4))
            chosen = chosen @ sparse.diags(emphasis)
        weights, bias = _fit(chosen, labels[rows], problem, 10 ** (steps[-1] / 2), is_svm)
        return (weights * emphasis[:, None]).astype(np.float32), bias

    def scored(numbers: range, *steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of these folds, and their held-out scores."""
        lines = (fitted(fold, *steps) for fold in numbers)
        rows = [np.flatnonzero(held_out[fold]) for fold in numbers]
        scores = [features[some] @ w + bias for some, (w, bias) in zip(rows, lines, strict=True)]
        return np.concatenate(rows), np.concatenate(scores)

    sizes = np.cumsum([marks.sum() for marks in folds.held_out])
    tuning = min(int(np.searchsorted(sizes, _TUNING_ROWS)) + 1, len(sizes))

    @cache
    def loss(*steps: int) -> float:
        rows, scores = scored(range(tuning), *steps)
        scale, shift = problem.rescaling(scores, targets[rows])
        return problem.loss(scale * scores + shift, targets[rows])

    steps: tuple[int, ...] = (_descend(loss, -1 if sparse.issparse(features) else 2),)
    if is_table:
        second = _descend(lambda step: loss(*steps, step), steps[0])
        steps = min(steps, (*steps, second), key=lambda option: loss(*option))
    rows, scores = scored(range(len(sizes)), *steps)
    scale, shift = problem.rescaling(scores, targets[rows])

    def arrays(fold: int) -> Arrays:
        weights, bias = fitted(fold, *steps)
        named = {"bias": problem.as_outputs(scale * (bias - centre @ weights) + shift)}
        start = 0
        for name, part in parts.items():
            block = weights[start : (start := start + part.shape[1])]
            named[name] = problem.as_outputs(block * scale * scales[name])
        return named

    def table(rows: np.ndarray, scores: np.ndarray) -> Table:
        logits = problem.as_outputs(scale * scores + shift)
        return Table(folds.truth.take(rows).columns | {"logits": logits})

    rest = range(len(sizes) + 1, len(held_out))
    kind = {"number": "ridge regression"}.get(problem.kind, "logistic regression")
    return Fit(
        arrays=arrays(0 if folds.is_sample else len(sizes)),
        held_out=table(rows, scores),
        others=table(*scored(rest, *steps)) if rest else None,
        unseen=arrays(0),
        is_refitted=not folds.is_sample,
        about=f"{'a linear SVM' if is_svm else kind} (C = {10 ** (steps[-1] / 2):.2g})",
    )


def _joined(parts: Parts, is_table: bool) -> tuple[Any, dict[str, float], np.ndarray]:
    """Return one matrix, the scale of each part in it, and the centre that was taken from it."""
    if is_table:
        is_text = {name: part_of(name) in ("terms", "embedding", "spectrum") for name in parts}
        scales = {name: _OF_TEXTS if is_text[name] else 1.0 for name in parts}
        scaled = [sparse.csr_matrix(parts[name]) * scales[name] for name in parts]
        joined = sparse.hstack(scaled, "csr", np.float64)
        return joined, scales, np.zeros(joined.shape[1])
    ((name, matrix),) = parts.items()
    if name not in GRID_SIDES:
        return matrix, {name: 1.0}, np.zeros(matrix.shape[1])
    # Pixels share one scale: dividing each by its own deviation would blow up the dull ones.
    centre, scale = matrix.mean(0), 1 / (float(matrix.var(0).sum()) ** 0.5 or 1.0)
    return (matrix - centre) * scale, {name: scale}, centre * scale


def _descend(loss: Callable[[int], float], step: int) -> int:
    """Move up from the first step while the loss falls, or else down."""
    for direction in (1, -1):
        start = step
        while step + direction in _STEPS and loss(step + direction) < (1 - _LEAST_GAIN) * loss(
            step
        ):
            step += direction
        if step != start:
            break
    return step


def _fit(features: Any, labels: np.ndarray, problem: Problem, cost: float, is_svm: bool) -> Line:
    if problem.kind == "number":
        ridge = Ridge(1 / cost, max_iter=300).fit(features, problem.targets(labels)[:, 0])
        return ridge.coef_[:, None], np.array([ridge.intercept_])
    model = LogisticRegression(C=cost, max_iter=150)
    if is_svm:  # on TF-IDF it is several times faster, and no worse
        model = LinearSVC(C=cost, dual=True, tol=0.1, max_iter=100, random_state=0)
    weights, biases = [], []
    for column in labels.reshape(len(labels), -1).T:
        known = column != UNKNOWN_MARK if labels.ndim == 2 else np.ones(len(column), bool)
        if len(np.unique(column[known])) < 2:
            weights.append(np.zeros((1, features.shape[1])))
            biases.append([_SURE if column[known].any() else -_SURE])
            continue
        weights.append(model.fit(features if known.all() else features[known], column[known]).coef_)
        biases.append(model.intercept_)
    return np.concatenate(weights).T, np.concatenate(biases)
