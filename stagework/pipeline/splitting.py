"""Assigning examples to splits by group, and finding what leaks between splits."""

from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.errors import StageworkError, listing
from stagework.core.hashing import stable_hash
from stagework.io.sources.split_names import named_split
from stagework.pipeline.strata import keep_labels_in_training, quantiles, rarest_labels
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.splits import TEST, TRAIN, VALID, linked_groups


def assign(examples: Table, settings: SplitSettings, fold: int | None) -> np.ndarray:
    """The split of each example."""
    files, file_of = examples["file"].numbered()
    by_name = settings.by_name and fold is None and len(files) > 1
    given = np.array(
        [(named_split(name) or TRAIN) if by_name else TRAIN for name in files], np.int8
    )
    for code, (name, pattern) in enumerate(settings.extra.items(), TEST + 1):
        matches = [fnmatchcase(file, pattern) for file in files]
        if not any(matches):
            raise StageworkError(
                f"split.extra.{name}: '{pattern}' matches none of the files: {listing(files, 10)}."
            )
        given[matches] = code
    splits = given[file_of]
    if not (splits == TRAIN).any():
        raise StageworkError(
            f"no file is left to train on: the names {listing(files, 5)} all mark held-out data. "
            "Add training files, or set split.by_name to false."
        )

    pool = np.flatnonzero(splits == TRAIN)
    place = _shuffled_groups(examples, pool, settings.seed)
    count = int(place.max()) + 1
    missing = [split for split in (TEST, VALID) if not (splits == split).any()]
    needed = max(len(missing) + 1, 0 if fold is None else settings.folds)
    if count < needed:
        raise StageworkError(
            f"the data has {count} group(s) to divide, and this split needs {needed}. Examples of "
            "one group stay together. Add data, or give files named train, valid and test."
        )
    of_group = np.full(count, TRAIN, np.int8)
    for split in missing:
        free = np.flatnonzero(of_group == TRAIN)
        if split == TEST and fold is not None:
            of_group[fold :: settings.folds] = TEST
            continue
        share = settings.test if split == TEST else settings.valid
        spare = len(free) - len(missing[missing.index(split) :])
        if spare < 1:
            raise StageworkError(f"{count} groups are too few for {settings.folds} folds.")
        wanted = min(max(round(share * count), 1), spare)
        # Even spacing along groups that are sorted by stratum keeps each stratum's share.
        of_group[free[((np.arange(wanted) + 0.5) * len(free) / wanted).astype(int)]] = split
    if label_kind(examples.meta) == "multilabel":
        # A fold's test groups stay, so that every example is tested once.
        movable = [VALID, TEST] if fold is None else [VALID]
        keep_labels_in_training(examples, pool, place, of_group, movable)
    splits[pool] = of_group[place]
    return splits


def _hashes(column: Any, seed: int = 0) -> np.ndarray:
    hashed = lru_cache(1 << 12)(
        partial(stable_hash, seed)
    )  # a group's examples mostly lie together
    return np.fromiter(map(hashed, column), np.int64, len(column))


def _shuffled_groups(examples: Table, pool: np.ndarray, seed: int) -> np.ndarray:
    """For each pooled example, its group's place in an order that is random within strata."""
    groups = _hashes(examples["group"], seed)[pool]
    if "fingerprint" in examples:
        groups = linked_groups(groups, examples["fingerprint"][pool])
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    if (kind := label_kind(examples.meta)) == "number":
        strata = quantiles(examples, pool, group_of)
    elif kind == "multilabel":
        strata = rarest_labels(examples, pool, group_of, seed)
    elif "stratum" in examples:
        strata = _hashes(examples["stratum"])[pool][first]
    else:
        return group_of
    return np.argsort(np.argsort(strata, kind="stable"))[group_of]


def find_leaks(examples: Table, splits: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Find rows whose example or group recurs in a more held-out split, and those twins."""
    keys = {"group": np.fromiter(map(hash, examples["group"]), np.int64)}  # only equality counts
    if "fingerprint" in examples:
        keys = {"example": examples["fingerprint"], **keys}
    rank = np.where(splits == TEST, splits.max() + 1, splits)
    leaks = {}
    for kind, key in keys.items():
        key_of = np.unique(key, return_inverse=True)[1]
        holder = np.empty(len(key), int)
        by_rank = np.argsort(rank, kind="stable")
        holder[key_of[by_rank]] = by_rank  # the last write, of the highest rank, stays
        rows = np.flatnonzero(rank < rank[holder[key_of]])
        leaks[kind] = rows, holder[key_of[rows]]
    return leaks
