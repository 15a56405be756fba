"""Rank the training examples whose label an out-of-fold prediction contradicts."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from stagework.store.columns import Table
from stagework.supervised.candidates.problem import Problem

_MOST_SUSPECTS = 10_000
_FAR = 3  # standard deviations of the residuals, from which a number is contradicted
_DEVIATION_PER_MEDIAN = 1.4826  # of a normal distribution's absolute values


def find_suspects(candidates: Sequence[Table], problem: Problem) -> Table:
    """Return `example`, `predicted` and `doubt`, the most doubtful first.

    Each candidate has `example`, `label` and `logits`. Of those that cover the most examples, the
    best one judges, or their mean.
    """
    tables = [table.take(np.argsort(table["example"])) for table in candidates]
    truth = max(tables, key=len)
    tried = [
        problem.from_outputs(table["logits"])
        for table in tables
        if np.array_equal(table["example"], truth["example"])
    ]
    targets = problem.targets(truth["label"])
    logits = min([*tried, np.mean(tried, 0)], key=lambda values: problem.loss(values, targets))
    if problem.kind == "number":
        predicted = logits[:, 0].astype(np.float64) * problem.deviation + problem.mean
        doubt = np.abs(truth["label"] - predicted)
        is_suspect = doubt > _FAR * _DEVIATION_PER_MEDIAN * np.median(doubt)
    elif problem.kind == "class":
        outputs = problem.as_outputs(logits).astype(np.float64)
        predicted, doubt = outputs.argmax(1), problem.losses(logits, targets)
        is_suspect = (predicted != truth["label"]) & (truth["label"] >= 0)
    else:
        predicted = logits > 0
        margins = np.nan_to_num(logits * (2 * targets - 1), nan=np.inf).min(1)
        doubt, is_suspect = -special.log_expit(margins), margins < 0
    rows = np.flatnonzero(is_suspect)
    rows = rows[np.argsort(-doubt[rows], kind="stable")[:_MOST_SUSPECTS]]
    columns = {"example": truth["example"], "predicted": predicted, "doubt": doubt}
    return Table(columns).take(rows)
