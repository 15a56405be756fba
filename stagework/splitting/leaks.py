"""Find the examples whose copy or group is in another split, and those whose copies disagree."""

import numpy as np

from stagework.splitting.columns import Column, numbered
from stagework.splitting.groups import Groups
from stagework.store.splits import DROPPED, TEST, TRAIN, VALID

Leaks = dict[str, tuple[np.ndarray, np.ndarray]]  # by what they share: rows, and each one's twin


def find_leaks(groups: Groups, splits: np.ndarray, given: np.ndarray) -> Leaks:
    """Find the rows that must go, so that nothing is shared between splits.

    What the user held out stays as it is. Otherwise training stays, and the held-out row goes.
    """
    rank = np.select(
        [splits == DROPPED, given == TEST, given != TRAIN, splits == TRAIN, splits == VALID],
        [-1, 4, 3, 2, 1],
    )
    rank[(splits == VALID) & (given == TRAIN) & (given == VALID).any()] = 3  # it joined those
    by_rank = np.argsort(rank, kind="stable")

    def twins(key: np.ndarray) -> np.ndarray:
        key_of, holder = numbered(key), np.empty(len(key), int)
        holder[key_of[by_rank]] = by_rank  # the last write, of the highest rank, stays
        return np.where((rank >= 0) & (rank < rank[holder[key_of]]), holder[key_of], -1)

    of_groups = np.maximum(twins(groups.of_reader), twins(groups.people))
    return {
        kind: (np.flatnonzero(twin >= 0), twin[twin >= 0])
        for kind, twin in (("example", twins(groups.copies)), ("group", of_groups))
    }


def leaking_rows(leaks: Leaks) -> np.ndarray:
    return np.unique(np.concatenate([rows for rows, _ in leaks.values()]))


def find_conflicts(inputs: np.ndarray, labels: Column) -> np.ndarray:
    """Return the rows whose input also occurs with another label, with equal inputs together."""
    inputs = numbered(inputs)
    first = np.unique(inputs, return_index=True)[1]
    conflicting = inputs[labels.places != labels.places[first[inputs]]]
    rows = np.flatnonzero(np.isin(inputs, conflicting))
    return rows[np.argsort(first[inputs[rows]], kind="stable")]
