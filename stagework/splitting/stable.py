"""Split groups of examples so that they stay put when the data grows, is reordered or renamed.

Each group has a position from 0 to 1, which is a hash of its name or its content. The lowest
positions are tested. Every rule that sends a group to the test split can only cease to hold when
data is added, so that no training example follows it there. `_WAITING` covers the one exception.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.hashing import stable_hash
from stagework.store.columns import Table, each
from stagework.store.identity import SPLIT_ANCHOR, input_hashes
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind
from stagework.store.splits import TEST, TRAIN, VALID

# A class's last group is trained on wherever it lies. It is tested only once this many groups of
# its class lie above it, and validates meanwhile.
_WAITING = 3
_FEWEST_FOR_VALIDATION = 5  # groups of a class, from which one of them surely validates
_FEWEST_IN_A_FOLD = 20  # groups; fewer are dealt out, since a hash would fill the folds unevenly


def has_classes(examples: Table) -> bool:
    """Whether each example has one stratum: its class, or what a custom reader gives."""
    kind = kind_named(label_kind(examples.meta))
    return kind.is_one_class and kind.strata_column in examples.columns


def labels_of_groups(
    examples: Table, pool: np.ndarray, group_of: np.ndarray
) -> list[frozenset[str]]:
    """Collect each group's strata: its classes or labels. Numbers and masks give none."""
    labels = [frozenset[str]()] * (group_of.max() + 1)
    kind = kind_named(label_kind(examples.meta))
    if kind.strata_column is None or kind.strata_column not in examples:
        return labels
    cells = map(str, each(examples, pool, kind.strata_column))

    @lru_cache(1 << 14)  # so that groups with the same labels share one set
    def joined(earlier: frozenset[str], cell: str) -> frozenset[str]:
        return earlier.union(kind.parts(cell))

    for group, cell in zip(group_of.tolist(), cells, strict=True):
        labels[group] = joined(labels[group], cell)
    return labels


def group_positions(
    examples: Table, pool: np.ndarray, group_of: np.ndarray, seed: int
) -> np.ndarray:
    """Hash each group to a position. Linked groups take the highest, nearest to training."""
    if SPLIT_ANCHOR in examples:
        anchors = examples[SPLIT_ANCHOR][pool].tolist()
    else:
        names = zip(each(examples, pool, "group"), each(examples, pool, "id"), strict=True)
        # A group that is named after its only example has no name that would last.
        anchors = (
            content if group == name else group
            for (group, name), content in zip(
                names, input_hashes(examples, pool).tolist(), strict=True
            )
        )
    hashes = np.fromiter(
        (stable_hash("split", seed, anchor) for anchor in anchors), np.int64, len(pool)
    )
    positions = np.zeros(group_of.max() + 1)
    np.maximum.at(positions, group_of, (hashes >> 10) / 2**53)
    return positions


def stable_splits(
    examples: Table,
    pool: np.ndarray,
    group_of: np.ndarray,
    settings: SplitSettings,
    missing: Collection[int],
    fold: int | None,
) -> np.ndarray:
    """Choose each group's split. `missing` has the splits that the data does not give."""
    positions = group_positions(examples, pool, group_of, settings.seed)
    order = np.argsort(positions, kind="stable")
    labels = labels_of_groups(examples, pool, group_of)
    members = defaultdict(list)  # each label's groups, lowest first
    for group in order.tolist():
        for label in labels[group]:
            members[label].append(group)
    is_stratum = has_classes(examples)
    classes = {name: np.array(groups) for name, groups in members.items() if is_stratum}

    splits = np.full(len(order), TRAIN, np.int8)
    is_waiting = np.zeros(len(order), bool)
    if fold is not None:
        is_dealt = len(order) < _FEWEST_IN_A_FOLD * settings.folds
        shares = np.argsort(order) / len(order) if is_dealt else positions
        splits[(shares * settings.folds + 1e-9).astype(int) == fold] = TEST
    elif TEST in missing:
        splits[positions < settings.test] = TEST
        # Each class's lowest group is tested too, unless it also holds another class.
        splits[[groups[0] for groups in classes.values() if len(labels[groups[0]]) == 1]] = TEST
        for highest in (groups[-_WAITING:] for groups in classes.values()):
            is_waiting[highest] = splits[highest] == TEST
        splits[is_waiting] = VALID
    if VALID in missing:
        is_stratified = classes and max(map(len, labels)) == 1
        for name, groups in (classes if is_stratified else {"": order}).items():
            _fill_validation(splits, groups, settings, name)

    for groups in map(np.array, members.values()):
        # An example with several labels can be tested on its other ones, and so stays there.
        spare = groups if classes else groups[splits[groups] == VALID]
        if len(spare) and not (splits[groups] == TRAIN).any():
            splits[spare[-1]] = TRAIN
    # Where most classes are tiny, hardly anything would be tested if all of these waited.
    if (splits == TEST).sum() < settings.test * len(order) / 2:
        waiting = order[(is_waiting & (splits == VALID))[order]]
        splits[waiting[: int(len(waiting) * settings.test / (settings.test + settings.valid))]] = (
            TEST
        )
    _leave_none_empty(splits, order, missing, labels)
    return splits


def _fill_validation(
    splits: np.ndarray, groups: np.ndarray, settings: SplitSettings, stratum: str
) -> None:
    """Give validation its exact share of the stratum, from just above the tested groups."""
    rounding = stable_hash(settings.seed, stratum) / 2**63  # so that small classes add up fairly
    wanted = max(
        int(settings.valid * len(groups) + rounding), len(groups) >= _FEWEST_FOR_VALIDATION
    )
    splits[groups[splits[groups] != TEST][:wanted]] = VALID


def _leave_none_empty(
    splits: np.ndarray, order: np.ndarray, missing: Collection[int], labels: list[frozenset[str]]
) -> None:
    """Move a group to each split that got none, as can happen with a handful of groups."""
    if not (splits == TRAIN).any():
        splits[order[-1]] = TRAIN
    for split in missing:
        if (splits == split).any():
            continue
        training = order[splits[order] == TRAIN].tolist()
        held_out = order[splits[order] != TRAIN].tolist()
        counts = Counter(label for group in training for label in labels[group])
        spare = [
            group for group in training[:-1] if all(counts[label] > 1 for label in labels[group])
        ]
        if split == TEST:  # which comes first, so that validation can still be refilled
            splits[[*held_out, *spare, order[0]][0]] = TEST
        else:
            splits[held_out[-1] if len(held_out) > 1 else [*spare, *training][0]] = VALID
