"""The codes of the splits in `assignment.h5`, and the groups that stay within one split."""

import numpy as np

TRAIN, VALID, TEST, DROPPED = 0, 1, 2, -1  # extra sets follow TEST
# More columns of `assignment.h5`. The last two are optional.
POSITION = "position"  # from 0 to 1, by time or else by group, for cutting folds within a split
UNIT = "unit"  # equal for test examples that an interval must resample together
LATEST = "latest"  # the last part of a test split that is not by time
CALIBRATION = "calibration"  # the validation examples that choose nothing, and their chunks' name
# The examples' optional column with the split that their table names, and its value for none.
GIVEN_SPLIT, NOT_GIVEN = "given_split", -1


def linked_groups(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merge the groups that share a key. A merged group takes its smallest member's number."""
    from scipy import sparse

    names, group_of = np.unique(groups, return_inverse=True)
    _, first, key_of = np.unique(keys, return_index=True, return_inverse=True)
    links = np.ones(len(keys), bool), (group_of, group_of[first[key_of]])
    graph = sparse.coo_array(links, shape=(len(names), len(names)))
    component = sparse.csgraph.connected_components(graph, directed=False)[1]
    leaders = np.unique(component, return_index=True)[1]
    return np.asarray(names[leaders[component[group_of]]])
