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
from stagework.store.columns import Table
from stagework.store.splits import GIVEN_SPLIT, NEVER_TESTED, TEST, TRAIN, VALID, linked_groups


def assign(
    examples: Table, settings: SplitSettings, fold: int | None, notes: Notes | None = None
) -> np.ndarray:
    """The split of each example."""
    notes = notes or Notes()
    splits = given_splits(examples, settings, fold is not None, notes)
    pool = np.flatnonzero(splits == TRAIN)
    place = _groups(examples, pool, settings.seed)
    if GIVEN_SPLIT in examples:  # such rows, and their copies, stay in training
        unknown = place[examples[GIVEN_SPLIT][pool] == NEVER_TESTED]
        pool = pool[~np.isin(place, unknown)]
        place = _groups(examples, pool, settings.seed) if len(unknown) and len(pool) else place
    count = int(place.max()) + 1 if len(pool) else 0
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
        notes.inferred(f"Drawn at random from {count:,} groups: {cut}.{grouped}")
        splits[pool] = stable_splits(examples, pool, place, settings, missing, fold)[place]
    return splits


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


def find_leaks(examples: Table, splits: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Find rows whose example or group recurs in a more held-out split, and those twins."""
    keys = {"group": np.fromiter(map(hash, examples["group"]), np.int64)}  # only equality counts
    if "fingerprint" in examples:
        keys = {"example": examples["fingerprint"], **keys}
    rank = np.where(splits > TEST, VALID, splits)  # an extra set is one more for validation
    leaks = {}
    for kind, key in keys.items():
        key_of = np.unique(key, return_inverse=True)[1]
        holder = np.empty(len(key), int)
        by_rank = np.argsort(rank, kind="stable")
        holder[key_of[by_rank]] = by_rank  # the last write, of the highest rank, stays
        rows = np.flatnonzero(rank < rank[holder[key_of]])
        leaks[kind] = rows, holder[key_of[rows]]
    return leaks
