"""See that every split holds each class, and stop where a split could not tell classes apart."""

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core.errors import StageworkError, listing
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


def check_classes(splits: np.ndarray, steering: Steering, advice: str, notes: Notes) -> None:
    if (classes := steering.classes) is None or len(classes.values) < 2:
        return
    for split, name in ((TEST, "test"), (VALID, "validation")):
        present = np.unique(classes.places[splits == split]).tolist()
        absent = np.setdiff1d(classes.places[splits == TRAIN], present).tolist()
        if absent and len(present) < 2:
            raise StageworkError(
                f"the {name} split has only the class {_names(steering, present)}, so a model that "
                f"always gives that answer would look perfect. "
                f"It lacks {_names(steering, absent)}. {advice}"
            )
        if absent and split == TEST:
            notes.warn(f"no measure covers {_names(steering, absent)}, which the test split lacks.")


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
