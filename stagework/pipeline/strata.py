"""What a split spreads evenly, and what it must leave in training, for each kind of label."""

from collections import Counter
from functools import lru_cache
from itertools import chain

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.store.columns import Table, each
from stagework.store.labels import label_kind, separate_labels
from stagework.store.splits import TEST, TRAIN

_MOST_QUANTILES, _GROUPS_IN_A_QUANTILE = 100, 10


def quantiles(examples: Table, pool: np.ndarray, group_of: np.ndarray) -> np.ndarray:
    """For each group, the quantile that the mean of its numbers falls in."""
    values = np.fromiter(map(float, each(examples, pool, "label")), np.float64)
    means = np.bincount(group_of, values) / np.bincount(group_of)
    count = min(len(means) // _GROUPS_IN_A_QUANTILE + 1, _MOST_QUANTILES)
    return np.argsort(np.argsort(means, kind="stable")) * count // len(means)


def has_classes(examples: Table) -> bool:
    """Whether each example has one stratum: its class, or what a project's own reader gives."""
    return label_kind(examples.meta) == "class" and "stratum" in examples


def labels_of_groups(
    examples: Table, pool: np.ndarray, group_of: np.ndarray
) -> list[frozenset[str]]:
    """Each group's strata, or its several labels. Numbers and masks give none."""
    labels = [frozenset[str]()] * (group_of.max() + 1)
    if is_class := has_classes(examples):
        cells = map(str, each(examples, pool, "stratum"))
    elif label_kind(examples.meta) == "multilabel":
        cells = map(str, each(examples, pool, "label"))
    else:
        return labels

    @lru_cache(1 << 14)  # so that groups with the same labels share one set
    def joined(earlier: frozenset[str], cell: str) -> frozenset[str]:
        return earlier.union([cell] if is_class else separate_labels(cell))

    for group, cell in zip(group_of.tolist(), cells, strict=True):
        labels[group] = joined(labels[group], cell)
    return labels


def rarest_labels(examples: Table, pool: np.ndarray, group_of: np.ndarray, seed: int) -> np.ndarray:
    """For each group, a hash of its rarest label. The seed orders the many tiny strata."""
    labels = labels_of_groups(examples, pool, group_of)
    counts = Counter(chain.from_iterable(labels))
    rarest = (min(own, key=lambda label: (counts[label], label), default="") for own in labels)
    return np.array([stable_hash(seed, label) for label in rarest])


def keep_labels_in_training(
    examples: Table, pool: np.ndarray, group_of: np.ndarray, splits: np.ndarray, is_fold: bool
) -> None:
    """Give training a group for each label that it lacks.

    A group that training can spare takes its place, so that the splits keep their sizes. In a
    fold's test split none does, since it would be tested twice.
    """
    is_class = label_kind(examples.meta) == "class"
    if is_class:  # most sets need nothing, which is quick to see
        classes = examples["label"].numbered()[1][pool]
        if np.isin(classes, classes[splits[group_of] == TRAIN]).all():
            return
    labels, training = labels_of_groups(examples, pool, group_of), np.flatnonzero(splits == TRAIN)
    counts, sizes = (
        Counter(chain.from_iterable(labels[own] for own in training)),
        np.bincount(splits),
    )
    candidates = iter(np.random.default_rng(0).permutation(training))
    for group in np.flatnonzero(splits != TRAIN):
        is_of_fold = is_fold and splits[group] == TEST
        # An example with several labels can be tested on its other ones.
        if all(counts[label] for label in labels[group]) or (is_of_fold and not is_class):
            continue
        spares = (own for own in candidates if all(counts[n] > 1 for n in labels[own]))
        if not is_of_fold and (spare := next(spares, None)) is not None:
            splits[spare] = splits[group]
            sizes[splits[group]] += 1
            counts.subtract(labels[spare])
        if sizes[splits[group]] > 1:
            sizes[splits[group]] -= 1
            splits[group] = TRAIN
            counts.update(labels[group])
