"""Assigning examples to splits by group, and finding what leaks between splits."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from stagework.config.split import SPLITS, SplitSettings
from stagework.core.errors import StageworkError
from stagework.core.hashing import stable_hash
from stagework.core.notes import Notes
from stagework.pipeline.given_splits import given_splits
from stagework.pipeline.stable_split import stable_splits
from stagework.pipeline.strata import keep_labels_in_training, quantiles, rarest_labels
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.splits import TEST, TRAIN, VALID, linked_groups


def assign(
    examples: Table, settings: SplitSettings, fold: int | None, notes: Notes | None = None
) -> np.ndarray:
    """The split of each example."""
    notes = notes or Notes()
    splits = given_splits(examples, settings, fold is not None, notes)
    pool = np.flatnonzero(splits == TRAIN)
    place = _groups(examples, pool, settings.seed)
    count = int(place.max()) + 1
    missing = [split for split in (TEST, VALID) if not (splits == split).any()]
    needed = max(len(missing) + 1, 0 if fold is None else settings.folds)
    if count < needed:
        raise StageworkError(
            f"the data has {count} group(s) to divide, and this split needs {needed}. "
            f"{_why_grouped(examples, pool)} Add data, or give files named train, valid and test."
        )
    if missing:
        cut = " and ".join(f"{SPLITS[split]} (split.{SPLITS[split]})" for split in missing[::-1])
        if fold is not None:
            cut = f"valid (split.valid) and test (fold {fold})"
        grouped = f" {_why_grouped(examples, pool)}" if count < len(pool) else ""
        how = "by a hash of each (split.stable)" if settings.stable else "at random"
        notes.inferred(f"Drawn {how} from {count:,} groups: {cut}.{grouped}")
    if settings.stable:
        splits[pool] = stable_splits(examples, pool, place, settings, missing, fold)[place]
    else:
        place = _in_strata(examples, pool, place, settings.seed)
        splits[pool] = _even_splits(examples, pool, place, settings, missing, fold)[place]
    return splits


def _even_splits(
    examples: Table,
    pool: np.ndarray,
    place: np.ndarray,
    settings: SplitSettings,
    missing: list[int],
    fold: int | None,
) -> np.ndarray:
    """The split of each group. The shares are exact, but any new group moves many others."""
    count = int(place.max()) + 1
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
    # A reader that does not say its labels' kind may not mean classes by its column `label`.
    if examples.meta.get("label_kind") in ("class", "multilabel") and "label" in examples:
        keep_labels_in_training(examples, pool, place, of_group, fold is not None)
    return of_group


def _why_grouped(examples: Table, pool: np.ndarray) -> str:
    reasons = []
    if len(np.unique(_hashes(examples["group"])[pool])) < len(pool):
        reasons.append(
            f"Examples are grouped by {examples.meta.get('groups_from', 'their reader')}."
        )
    if "fingerprint" in examples and (
        copies := len(pool) - len(np.unique(examples["fingerprint"][pool]))
    ):
        reasons.append(f"{copies:,} examples are identical to others, and stay with those.")
    return " ".join(reasons)


def _hashes(column: Any, seed: int = 0) -> np.ndarray:
    hashed = lru_cache(1 << 12)(
        partial(stable_hash, seed)
    )  # a group's examples mostly lie together
    return np.fromiter(map(hashed, column), np.int64, len(column))


def _groups(examples: Table, pool: np.ndarray, seed: int) -> np.ndarray:
    """For each pooled example, its group's place in a random order. Duplicates share a group."""
    groups = _hashes(examples["group"], seed)[pool]
    if "fingerprint" in examples:
        groups = linked_groups(groups, examples["fingerprint"][pool])
    return np.unique(groups, return_inverse=True)[1]


def _in_strata(examples: Table, pool: np.ndarray, group_of: np.ndarray, seed: int) -> np.ndarray:
    """The same places, once the groups are sorted by stratum."""
    first = np.unique(group_of, return_index=True)[1]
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
