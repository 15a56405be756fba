"""Fit a table's trees, in the stage `baseline`."""

import numpy as np

from stagework.core import paths
from stagework.inputs.number.input import SCORE
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import POSITION
from stagework.supervised.candidates.baseline import Baseline
from stagework.supervised.candidates.folds import Fit, validation_chunks
from stagework.supervised.table.pairs import numbers_of
from stagework.supervised.table.tree_features import ENCODED, tree_features
from stagework.supervised.table.trees import TreeFitter


def fit_trees(baseline: Baseline) -> None:
    train, problem = baseline.train, baseline.problem
    tables, assignment = [train, *validation_chunks()], read_table(paths.ASSIGNMENT)
    truth = Table({n: np.concatenate([t[n] for t in tables]) for n in ("example", "label")})
    targets, positions = problem.targets(truth["label"]), assignment[POSITION][truth["example"]]
    features, encodings = tree_features(
        tables, baseline.features(ENCODED), targets[: len(train)], positions[: len(train)]
    )
    is_by_time = assignment.meta["is_by_time"]
    fitter = TreeFitter(features, targets, problem, len(train), positions, is_by_time)
    if fitter.is_tuned and len(
        pairs := fitter.add_pairs(numbers_of(tables, SCORE), baseline.normaliser)
    ):
        encodings["pairs"] = pairs
    shipped, unseen, logits = fitter.fit()
    rows = np.flatnonzero(~np.isnan(logits[:, 0]))
    held_out = Table(truth.take(rows).columns | {"logits": problem.as_outputs(logits[rows])})
    fit = Fit(shipped | encodings, held_out, unseen | encodings, fitter.is_refitted)
    baseline.save("trees", fit)
