"""Fit a table's linear model and its trees, in the stage `baseline`."""

import numpy as np
import safetensors.numpy

from stagework.core import paths
from stagework.core.files import write_atomically
from stagework.inputs.input import Arrays
from stagework.inputs.number.input import SCORE
from stagework.store.hdf5 import read_table
from stagework.store.normaliser import Normaliser
from stagework.store.splits import POSITION
from stagework.supervised.baseline import every_label_first
from stagework.supervised.table.fitting import Problem
from stagework.supervised.table.linear import fit_linear
from stagework.supervised.table.tree_features import numbers_of, tree_features
from stagework.supervised.table.trees import TreeFitter


def fit_candidates() -> None:
    train, valid = (read_table(paths.CHUNKS / f"{name}.h5") for name in ("train", "valid"))
    wanted = [name for name in train.columns if not name.endswith((".pixels", ".tokens"))]
    train, valid = train.select(*wanted), valid.select(*wanted)
    normaliser, assignment = Normaliser.load(paths.NORMALISER), read_table(paths.ASSIGNMENT)
    _save("linear", fit_linear(train, valid, normaliser, every_label_first(train["label"])))

    problem = Problem.of(normaliser.facts)
    targets = problem.targets(np.concatenate([train["label"], valid["label"]]))
    positions = assignment[POSITION][np.concatenate([train["example"], valid["example"]])]
    features, encodings = tree_features(
        train, valid, targets[: len(train)], positions[: len(train)], normaliser
    )
    is_by_time = assignment.meta["is_by_time"]
    fitter = TreeFitter(features, targets, problem, len(train), positions, is_by_time)
    if fitter.is_tuned and len(
        pairs := fitter.add_pairs(numbers_of([train, valid], SCORE), normaliser)
    ):
        encodings["pairs"] = pairs
    shipped, unseen = fitter.fit()
    _save("trees", shipped | encodings)
    _save("trees", unseen | encodings, is_unseen=True)


def _save(name: str, arrays: Arrays, is_unseen: bool = False) -> None:
    contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    write_atomically(paths.fitted_candidate(name, is_unseen), safetensors.numpy.save(contiguous))
