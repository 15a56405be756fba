"""Fitting the linear baseline, tuning it on the validation split, and scoring it on test."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagework.baselines.features import FEATURES
from stagework.core import paths
from stagework.core.log import say
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.targets.classes.linear import fit_classifier
from stagework.targets.identities.linear import fit_verifier

_MOST_VALIDATION_ROWS = 5000
_BLOCK_ROWS = 2000


def linear_results(input_kind: str, facts: dict[str, Any]) -> Table:
    """The baseline's result for each row of the test chunks. `facts` are the normaliser's."""
    train, valid, test = (
        read_table(paths.CHUNKS / f"{name}.h5") for name in ("train", "valid", "test")
    )
    features = FEATURES[input_kind](
        train, read_table(paths.EXAMPLES), _every_class_first(train["label"]), len(facts["labels"])
    )
    truth = [name for name in ("label", "identity", "enrols") if name in train]
    tuning = valid.take(_every_class_first(valid["label"])[:_MOST_VALIDATION_ROWS])
    fit = fit_verifier if facts.get("goal") == "verification" else fit_classifier
    model, about = fit(
        features.train,
        train.select(*truth).take(features.rows),
        features.of(tuning),
        tuning.select(*truth),
    )
    used = f"{len(features.rows):,}"
    sampled = "all" if len(features.rows) == len(train) else f"a sample of {used} of the"
    about = f"{about} on {features.about}, fitted on {sampled} {len(train):,} training examples"
    say(f"The linear baseline is {about}.")
    return Table(
        _scored(test, lambda block: model(features.of(block), block)),
        {"about": about, "is_sample": len(features.rows) < len(train)},
    )


def _every_class_first(labels: np.ndarray) -> np.ndarray:
    """The rows in a fixed random order, but with one of each class at the front."""
    order = np.random.default_rng(0).permutation(len(labels))
    is_first = np.zeros(len(labels), bool)
    is_first[np.unique(labels[order], return_index=True)[1]] = True
    return np.concatenate([order[is_first], order[~is_first]])


def _scored(
    chunks: Table, score: Callable[[Table], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    row_bytes = chunks.nbytes // len(chunks) + 1
    blocks = chunks.blocks(np.arange(len(chunks)), min(_BLOCK_ROWS * row_bytes, 1 << 25))
    parts = [score(block) for _, block in blocks]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {**columns, "row": np.arange(len(chunks)), "example": np.array(chunks["example"])}
