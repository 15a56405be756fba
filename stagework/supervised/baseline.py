"""Fit the linear baseline, tune it on the validation split, and score it on the test split."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from stagework.config import registry
from stagework.core import paths
from stagework.core.log import detail
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.targets.labels import load_labels, target_kind

_MOST_VALIDATION_ROWS = 5000
_BLOCK_ROWS = 2000


def linear_results(kind: str, facts: dict[str, Any], headline: str | None) -> Table:
    """Return the baseline's result for each row of the test chunks. `kind` is the input's."""
    train, valid, test = (
        read_table(paths.CHUNKS / f"{name}.h5") for name in ("train", "valid", "test")
    )
    labels = load_labels(facts)
    order, outputs = every_label_first(train["label"]), len(labels.classes) or 1
    make = registry.plugin("inputs", kind, "features").make_features
    features = make(train, read_table(paths.EXAMPLES), order, outputs)
    truth = [name for name in ("label", "identity", "enrols") if name in train]
    tuning = every_label_first(valid["label"])[:_MOST_VALIDATION_ROWS]
    model, about = registry.plugin("targets", target_kind(facts), "linear").fit_linear(
        features.train,
        train.select(*truth).take(features.rows),
        _stacked([features.of(block) for block in _blocks(valid, tuning)]),
        valid.select(*truth).take(tuning),
        headline or labels.headline,
    )
    used = f"{len(features.rows):,}"
    sampled = "all" if len(features.rows) == len(train) else f"a sample of {used} of the"
    about = f"{about} on {features.about}, fitted on {sampled} {len(train):,} training examples"
    detail(f"The linear baseline is {about}.")
    return Table(
        _scored(test, lambda block: model(features.of(block), block)),
        {"about": about, "is_sample": len(features.rows) < len(train)},
    )


def every_label_first(labels: np.ndarray) -> np.ndarray:
    """Order the rows at random with a fixed seed, but with one of each label at the front."""
    order = np.random.default_rng(0).permutation(len(labels))
    is_first = np.zeros(len(labels), bool)
    if labels.ndim == 2:
        is_first[[marks[order].argmax() for marks in labels.T]] = True
    elif labels.dtype.kind != "f":
        is_first[np.unique(labels[order], return_index=True)[1]] = True
    return np.concatenate([order[is_first], order[~is_first]])


def _blocks(chunks: Table, rows: np.ndarray) -> Iterator[Table]:
    row_bytes = chunks.nbytes // len(chunks) + 1
    return (block for _, block in chunks.blocks(rows, min(_BLOCK_ROWS * row_bytes, 1 << 25)))


def _stacked(parts: list[Any]) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _scored(
    chunks: Table, score: Callable[[Table], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    parts = [score(block) for block in _blocks(chunks, np.arange(len(chunks)))]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {**columns, "row": np.arange(len(chunks)), "example": np.array(chunks["example"])}
