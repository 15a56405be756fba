"""What a split spreads evenly, and what it must leave in training, for each kind of label."""

from collections import Counter
from itertools import chain

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.store.columns import Table, each
from stagework.store.labels import separate_labels
from stagework.store.splits import TRAIN

_MOST_QUANTILES, _GROUPS_IN_A_QUANTILE = 100, 10


def quantiles(examples: Table, pool: np.ndarray, group_of: np.ndarray) -> np.ndarray:
    """For each group, the quantile that the mean of its numbers falls in."""
    values = np.fromiter(map(float, each(examples, pool, "label")), np.float64)
    means = np.bincount(group_of, values) / np.bincount(group_of)
    count = min(len(means) // _GROUPS_IN_A_QUANTILE + 1, _MOST_QUANTILES)
    return np.argsort(np.argsort(means, kind="stable")) * count // len(means)


def _labels_of_groups(examples: Table, pool: np.ndarray, group_of: np.ndarray) -> list[set[str]]:
    labels: list[set[str]] = [set() for _ in range(group_of.max() + 1)]
    for group, cell in zip(group_of.tolist(), each(examples, pool, "label"), strict=True):
        labels[group].update(separate_labels(cell))
    return labels


def rarest_labels(examples: Table, pool: np.ndarray, group_of: np.ndarray, seed: int) -> np.ndarray:
    """For each group, a hash of its rarest label. The seed orders the many tiny strata."""
    labels = _labels_of_groups(examples, pool, group_of)
    counts = Counter(chain.from_iterable(labels))
    rarest = (min(own, key=lambda label: (counts[label], label), default="") for own in labels)
    return np.array([stable_hash(seed, label) for label in rarest])


def keep_labels_in_training(
    examples: Table, pool: np.ndarray, group_of: np.ndarray, splits: np.ndarray, movable: list[int]
) -> None:
    """Give training a group for each label that it lacks, from the `movable` splits.

    A group that training can spare takes its place, so that the splits keep their sizes.
    """
    labels, training = _labels_of_groups(examples, pool, group_of), np.flatnonzero(splits == TRAIN)
    counts = Counter(chain.from_iterable(labels[group] for group in training))
    candidates = iter(np.random.default_rng(0).permutation(training))
    for group in np.flatnonzero(np.isin(splits, movable)):
        if all(counts[label] for label in labels[group]):
            continue
        spare = next((own for own in candidates if all(counts[n] > 1 for n in labels[own])), None)
        if spare is not None:
            splits[spare] = splits[group]
            counts.subtract(labels[spare])
        if (splits == splits[group]).sum() > 1:
            splits[group] = TRAIN
            counts.update(labels[group])
