"""Read the split that the user gave, by the names of files or in a column."""

from fnmatch import fnmatchcase

import numpy as np

from stagework.config.split import SPLITS, SplitSettings
from stagework.core.errors import StageworkError, listing
from stagework.core.notes import Notes
from stagework.sources.split_names import named_splits
from stagework.store.columns import Table
from stagework.store.splits import GIVEN_SPLIT, NOT_GIVEN, TEST, TRAIN, VALID


def given_splits(
    examples: Table, settings: SplitSettings, is_fold: bool, notes: Notes
) -> np.ndarray:
    """Read the splits that the data gives. The other examples count as training data for now."""
    files, file_of = examples["file"].numbered()
    splits = np.full(len(examples), TRAIN, np.int8)
    if settings.by_name and not is_fold:
        splits = _by_name(files, examples, notes)[file_of]
        column = examples[GIVEN_SPLIT] if GIVEN_SPLIT in examples else splits[:0]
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
