"""Assign examples to splits by group, and find what leaks between splits."""

from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stagework.config.split import SPLITS, SplitSettings
from stagework.core.errors import StageworkError, listing
from stagework.core.hashing import stable_hash
from stagework.core.notes import Notes
from stagework.sources.split_names import named_splits
from stagework.splitting.stable import stable_splits
from stagework.store.columns import Table
from stagework.store.splits import (
    GIVEN_SPLIT,
    NEVER_TESTED,
    NOT_GIVEN,
    TEST,
    TRAIN,
    VALID,
    linked_groups,
)


def given_splits(
    examples: Table, settings: SplitSettings, is_fold: bool, notes: Notes
) -> np.ndarray:
    """Read the splits that the data gives. The other examples count as training data for now."""
    files, file_of = examples["file"].numbered()
    splits = np.full(len(examples), TRAIN, np.int8)
    if settings.by_name and not is_fold:
        splits = _by_name(files, examples, notes)[file_of]
        column = examples[GIVEN_SPLIT].clip(NOT_GIVEN) if GIVEN_SPLIT in examples else splits[:0]
        if len(np.unique(column)) > 1:
            splits = _by_column(splits, column, notes)
    for code, (name, pattern) in enumerate(settings.extra.items(), TEST + 1):
        matches = np.array([fnmatchcase(file, pattern) for file in files])
        if not matches.any():
            raise StageworkError(
                f"split.extra.{name}: '{pattern}' matches none of the files: {listing(files, 10)}."
            )
        splits[matches[file_of]] = code
    if not (splits == TRAIN).any():
        raise StageworkError(
            f"no file is left to train on: the names {listing(files, 5)} all mark held-out data. "
            "Add training files, or set split.by_name to false."
        )
    return splits


def _by_name(files: list[str], examples: Table, notes: Notes) -> np.ndarray:
    named, doubtful = named_splits(files, examples.meta.get("class_folders", ()))
    for split in (VALID, TEST):
        if members := [file for file, code in zip(files, named, strict=True) if code == split]:
            notes.inferred(
                f"By their names, {SPLITS[split]} has {listing(members, 2)} (split.by_name)."
            )
    for path in doubtful:
        notes.warn(
            "this name gives no split. To give one, use a whole name such as test or valid.", path
        )
    return np.array([code or TRAIN for code in named], np.int8)


def _by_column(by_name: np.ndarray, column: np.ndarray, notes: Notes) -> np.ndarray:
    is_given = column != NOT_GIVEN
    notes.inferred(
        f"A column gives the split of {is_given.sum():,} examples (the task's ingest.split)."
    )
    if clashes := np.count_nonzero(is_given & (by_name != TRAIN) & (by_name != column)):
        raise StageworkError(
            f"for {clashes:,} examples, the file's name gives one split and a column gives "
            "another. Rename the files, or set the task's ingest.split to none."
        )
    return np.where(is_given, column, by_name)


def assign(
    examples: Table, settings: SplitSettings, fold: int | None, notes: Notes | None = None
) -> np.ndarray:
    """Choose each example's split."""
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
    how = "as the data gives"
    if missing:
        how = "at random" if len(pool) == len(examples) else "partly at random"
        if fold is not None:
            how += f" (fold {fold})"
        if count < len(pool):
            notes.inferred(_why_grouped(examples, pool))
            how += f", keeping {'groups' if _has_groups(examples, pool) else 'duplicates'} together"
        splits[pool] = stable_splits(examples, pool, place, settings, missing, fold)[place]
    notes.inferred(f"Split {len(splits):,} examples {how}: {split_sizes(splits, settings)}.")
    return splits


def split_sizes(splits: np.ndarray, settings: SplitSettings) -> str:
    names = ["train", "validation", "test", *settings.extra]
    return ", ".join(f"{(splits == code).sum():,} {name}" for code, name in enumerate(names))


def _has_groups(examples: Table, pool: np.ndarray) -> bool:
    return len(np.unique(_hashes(examples["group"])[pool])) < len(pool)


def _why_grouped(examples: Table, pool: np.ndarray) -> str:
    reasons = []
    if _has_groups(examples, pool):
        reasons.append(
            f"Examples are grouped by {examples.meta.get('groups_from', 'their reader')}."
        )
    if "fingerprint" in examples and (
        copies := len(pool) - len(np.unique(examples["fingerprint"][pool]))
    ):
        reasons.append(f"{copies:,} examples are duplicates of others.")
    return " ".join(reasons)


def _hashes(column: Any, seed: int = 0) -> np.ndarray:
    # Cached, since a group's examples are mostly adjacent.
    hashed = lru_cache(1 << 12)(partial(stable_hash, seed))
    return np.fromiter(map(hashed, column), np.int64, len(column))


def _groups(examples: Table, pool: np.ndarray, seed: int) -> np.ndarray:
    """Number the pooled examples' groups in a random order. Duplicates share a group."""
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
