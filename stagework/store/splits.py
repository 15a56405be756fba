"""The codes of the splits in `assignment.h5`, and the groups that stay within one split."""

import numpy as np

TRAIN, VALID, TEST, DROPPED = 0, 1, 2, -1  # extra sets follow TEST


def linked_groups(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merge the groups that share a key. A merged group takes its smallest member's number."""
    names, group_of = np.unique(groups, return_inverse=True)
    key_of = np.unique(keys, return_inverse=True)[1]
    leader = np.arange(len(names))
    while True:
        lowest = np.full(len(keys), len(names))
        np.minimum.at(lowest, key_of, leader[group_of])
        merged = leader.copy()
        np.minimum.at(merged, group_of, lowest[key_of])
        if (merged == leader).all():
            return np.asarray(names[leader[group_of]])
        leader = merged[merged]
