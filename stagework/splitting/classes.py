"""See that every split holds each class, and find the splits that hold too few."""

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.errors import listing
from stagework.core.notes import Notes
from stagework.splitting.columns import Column, Steering
from stagework.splitting.groups import Groups
from stagework.store.labels import spelt_cell
from stagework.store.splits import TEST, TRAIN, VALID


def train_on_every_class(splits: np.ndarray, pool: np.ndarray, classes: Column | None) -> None:
    """Train on the classes that appear only after the cut in time."""
    if classes:
        is_new = ~np.isin(classes.places[pool], classes.places[splits == TRAIN])
        splits[pool[is_new & (splits[pool] > TRAIN)]] = TRAIN


def fill_validation(
    splits: np.ndarray,
    given: np.ndarray,
    groups: Groups,
    steering: Steering,
    settings: SplitSettings,
    notes: Notes,
) -> None:
    """Add training groups to a given validation split, for the classes that it lacks."""
    if (classes := steering.classes) is None or not (given == VALID).any():
        return
    labels, numbers, added = classes.places, groups.numbers, []
    for label in np.setdiff1d(labels[splits == TRAIN], labels[splits == VALID]).tolist():
        training = splits == TRAIN
        candidates = np.unique(numbers[training & (labels == label) & ~groups.unknown])
        chosen = candidates[:: max(round(1 / settings.valid), 2)]
        moved = training & np.isin(numbers, chosen)
        if len(candidates) > 2 and np.isin(labels[moved], labels[training & ~moved]).all():
            splits[moved] = VALID
            added.append(label)
    if added:
        count = np.count_nonzero((splits == VALID) & (given == TRAIN))
        notes.warn(
            f"the given validation split lacks {_names(steering, added)}, so {count:,} training "
            "examples are added to it."
        )


def check_classes(splits: np.ndarray, steering: Steering, notes: Notes) -> str | None:
    """Warn of classes that are not tested. Return the problem if a split has a single class."""
    if (classes := steering.classes) is None:
        return None
    for split, name in ((TEST, "test"), (VALID, "validation")):
        present = np.unique(classes.places[splits == split]).tolist()
        absent = np.setdiff1d(classes.places[splits == TRAIN], present).tolist()
        if absent:
            lacking = f"the {name} split lacks {_names(steering, absent)}"
            if split == TEST or len(present) < 2:
                notes.warn(f"{lacking}, so its measures say nothing about that.")
            if len(present) < 2:
                return f"{lacking}, so a model that always gives one answer would look perfect."
    return None


def _names(steering: Steering, labels: list[int]) -> str:
    """List classes, each with the number of its examples in all the data."""
    assert steering.classes
    values, counts = steering.classes.values, np.bincount(steering.classes.places)
    return listing(
        (
            f"'{spelt_cell(values[label], steering.examples.meta)[:40]}' ({counts[label]:,} in all)"
            for label in labels
        ),
        3,
    )
