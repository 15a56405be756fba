"""Split groups of examples so that they stay put when the data grows, is reordered or renamed.

Each group has a position from 0 to 1, which is a hash of its name or its content. The lowest
positions are tested. Every rule that sends a group to the test split can only cease to hold when
data is added, so that no training example follows it there. `_WAITING` covers the one exception.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import islice

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.hashing import stable_hash
from stagework.splitting.columns import numbered
from stagework.splitting.groups import Groups
from stagework.store.columns import Table, each
from stagework.store.identity import SPLIT_ANCHOR, input_hashes
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind
from stagework.store.splits import TEST, TRAIN, VALID

# A class's last group is trained on wherever it lies. It is tested only once this many groups of
# its class lie above it, and validates meanwhile.
_WAITING = 2
# Among many classes, some tiny one gains a group whenever the data grows. So a group that holds
# other classes too is moved to the test split only for a class of this many groups.
_MOST_CLASSES_IN_A_SHORT_TAIL, _FEWEST_IN_A_LONG_TAIL = 10, 5
_FEWEST_TO_CALIBRATE = 18  # validation groups: a 90% interval needs nine, and choosing as many
_FEWEST_IN_A_FOLD = 20  # groups; fewer are dealt out, since a hash would fill the folds unevenly
_FEWEST_OF_A_CLASS = 6  # likewise, of each class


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


def _positions(
    examples: Table, pool: np.ndarray, groups: Groups, group_of: np.ndarray, settings: SplitSettings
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
    if groups.ids:
        anchors = (groups.id_of(row) or anchor for row, anchor in zip(pool, anchors, strict=True))
    hashes = np.fromiter(
        (stable_hash("split", settings.seed, anchor) for anchor in anchors), np.int64, len(pool)
    )
    positions = np.zeros(group_of.max() + 1)
    np.maximum.at(positions, group_of, (hashes >> 10) / 2**53)
    # The highest of many is seldom low. If that would halve the test split, spread them evenly.
    linked = np.bincount(group_of[np.unique(hashes, return_index=True)[1]], None, len(positions))
    linked = linked.clip(1)
    return positions**linked if np.mean(settings.test**linked) < settings.test / 2 else positions


def stable_splits(
    examples: Table,
    pool: np.ndarray,
    groups: Groups,
    settings: SplitSettings,
    missing: Collection[int],
    fold: int | None,
) -> np.ndarray:
    """Choose each pooled example's split. `missing` has the splits that the data does not give."""
    group_of = numbered(groups.numbers[pool])
    positions = _positions(examples, pool, groups, group_of, settings)
    order = np.argsort(positions, kind="stable")
    labels = labels_of_groups(examples, pool, group_of)
    members = defaultdict(list)  # each label's groups, lowest first
    for group in order.tolist():
        for label in sorted(labels[group]):
            members[label].append(group)
    is_stratum = has_classes(examples)
    classes = {name: np.array(members[name]) for name in members if is_stratum}

    splits = np.full(len(order), TRAIN, np.int8)
    is_waiting = np.zeros(len(order), bool)
    if fold is not None:
        splits[_folds(positions, classes, settings.folds) == fold] = TEST
    elif TEST in missing:
        splits[positions < settings.test] = TEST
        # Each class's lowest group is tested too, unless it also holds another class.
        splits[[ranked[0] for ranked in classes.values() if len(labels[ranked[0]]) == 1]] = TEST
        for highest in (ranked[-_WAITING:] for ranked in classes.values()):
            is_waiting[highest] |= splits[highest] == TEST
        splits[is_waiting] = VALID
    if VALID in missing:
        is_stratified = classes and max(map(len, labels)) == 1
        is_halved = kind_named(label_kind(examples.meta)).calibrates_apart
        fewest = min(_FEWEST_TO_CALIBRATE, len(order) // 5) if is_halved else 0
        for name, ranked in (classes if is_stratified else {"": order}).items():
            _fill_validation(splits, ranked, settings, name, fewest)

    for ranked in map(np.array, members.values()):
        # An example with several labels can be tested on its other ones, and so stays there.
        spare = ranked if classes else ranked[splits[ranked] == VALID]
        if len(spare) and not (splits[ranked] == TRAIN).any():
            splits[spare[-1]] = TRAIN
    # Where most classes are tiny, hardly anything would be tested if all of these waited.
    if (splits == TEST).sum() < settings.test * len(order) / 2:
        waiting = order[(is_waiting & (splits == VALID))[order]]
        splits[waiting[: int(len(waiting) * settings.test / (settings.test + settings.valid))]] = (
            TEST
        )
    for split in (split for split in missing if split == VALID or fold is None):
        is_long_tail = split == TEST and len(classes) > _MOST_CLASSES_IN_A_SHORT_TAIL
        _hold_out_every_class(
            splits,
            split,
            classes,
            labels,
            _FEWEST_IN_A_LONG_TAIL if is_long_tail else len(missing) + 1,
        )
    _leave_none_empty(splits, order, missing, labels)
    return splits[group_of]


def _folds(positions: np.ndarray, classes: dict[str, np.ndarray], folds: int) -> np.ndarray:
    """Give each group its fold by its position, but deal out few groups and small classes."""
    of_group = (positions * folds).astype(int)
    is_few = len(positions) < _FEWEST_IN_A_FOLD * folds
    strata = [*sorted(classes.values(), key=len), np.argsort(positions, kind="stable")]
    small = (ranked for ranked in strata if is_few or len(ranked) < _FEWEST_OF_A_CLASS * folds)
    dealt = list(dict.fromkeys(group for ranked in small for group in ranked.tolist()))
    of_group[dealt] = np.arange(len(dealt)) % folds
    return of_group


def _fill_validation(
    splits: np.ndarray, groups: np.ndarray, settings: SplitSettings, stratum: str, fewest: int
) -> None:
    """Give validation its exact share of the stratum, from just above the tested groups."""
    rounding = stable_hash(settings.seed, stratum) / 2**63  # so that small classes add up fairly
    wanted = max(int(settings.valid * len(groups) + rounding), fewest)
    splits[groups[splits[groups] != TEST][:wanted]] = VALID


def _hold_out_every_class(
    splits: np.ndarray,
    split: int,
    classes: dict[str, np.ndarray],
    labels: list[frozenset[str]],
    fewest: int,
) -> None:
    """Move a group to the split for each class that it lacks, if the class has `fewest` groups."""

    def can_be_spared(group: int) -> bool:
        left = ((splits[classes[label]] == splits[group]).sum() - 1 for label in labels[group])
        return (split, splits[group]) == (TEST, VALID) or all(left)  # validation is refilled next

    for ranked in sorted(classes.values(), key=len):
        if len(ranked) >= fewest and not (splits[ranked] == split).any():
            spare = filter(can_be_spared, ranked[splits[ranked] != TEST].tolist())
            splits[list(islice(spare, 1))] = split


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
