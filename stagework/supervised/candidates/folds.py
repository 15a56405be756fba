"""The labelled rows that a cheap candidate learns from, and the folds that it is judged on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stagework.core import paths
from stagework.inputs.input import Arrays
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import CALIBRATION, POSITION

FOLDS = 5  # of the training split. The validation split is one more
MOST_VALIDATION_ROWS = 30_000
_NEVER = -1
_MOST_WORK = 1_600_000  # rows times outputs times the folds that are fitted


@dataclass(frozen=True)
class Fit:
    """A fitted candidate."""

    arrays: Arrays  # of the version that ships
    held_out: Table  # `example`, `label`, and the `logits` of a version that had not seen the row
    unseen: Arrays  # of the version that has not seen the validation split
    is_refitted: bool  # whether the version that ships has
    about: str = ""
    others: Table | None = None  # like `held_out`, for rows that it lacks. They only check labels


def spread(count: int, most: int) -> np.ndarray:
    """Return at most `most` rows at even steps."""
    return np.arange(0, count, -(-count // most) or 1)


def validation_chunks() -> list[Table]:
    """Return the validation split. A number's calibration rows have a file of their own."""
    files = (paths.CHUNKS / f"{name}.h5" for name in ("valid", CALIBRATION))
    return [read_table(file) for file in files if file.exists()]


def every_label_first(labels: np.ndarray) -> np.ndarray:
    """Order the rows at random with a fixed seed, but with one of each label at the front."""
    order = np.random.default_rng(0).permutation(len(labels))
    is_first = np.zeros(len(labels), bool)
    if labels.ndim == 2:
        is_first[[(marks[order] == 1).argmax() for marks in labels.T]] = True
    elif labels.dtype.kind != "f":
        is_first[np.unique(labels[order], return_index=True)[1]] = True
    return np.concatenate([order[is_first], order[~is_first]])


@dataclass(frozen=True)
class Folds:
    """Training rows, and then validation rows."""

    pieces: list[tuple[Table, np.ndarray]]  # each split's chunks, and the rows that are used
    truth: Table  # `example` and `label`
    held_out: list[np.ndarray]  # marks each fold's rows. The first is the validation split
    rest: list[np.ndarray]  # the folds that are too costly to fit singly, joined into two

    @property
    def is_sample(self) -> bool:
        train, rows = self.pieces[0]
        return len(rows) < len(train)

    @classmethod
    def of(cls, train: Table, most: int, outputs: int) -> Self:
        """Take at most `most` training rows. A group stays in one fold, and time runs forwards."""
        pieces = [(train, np.sort(every_label_first(train["label"])[: max(most, outputs)]))]
        pieces += [
            (table, spread(len(table), MOST_VALIDATION_ROWS)) for table in validation_chunks()
        ]
        examples, labels = (
            np.concatenate([table[name][rows] for table, rows in pieces])
            for name in ("example", "label")
        )
        assignment, count = read_table(paths.ASSIGNMENT), len(pieces[0][1])
        folds = np.zeros(len(examples), int)
        folds[:count] = 1 + assignment[POSITION][examples[:count]] * FOLDS
        if labels.ndim == 1 and labels.dtype.kind != "f":
            # A class whose examples share one fold could not be learnt without that fold.
            pairs = np.unique([labels[:count], folds[:count]], axis=1)
            is_confined = np.bincount(pairs[0], minlength=outputs) == 1
            folds[:count][is_confined[labels[:count]]] = _NEVER
        wanted = 1 if assignment.meta["is_by_time"] else _MOST_WORK // (len(train) * outputs)
        numbers = np.unique(folds[folds != _NEVER])[: max(wanted, 1)]
        marks = [folds == number for number in numbers if number == 0 or len(set(folds)) > 2]
        left = np.setdiff1d(folds, [_NEVER, *numbers])
        rest = [np.isin(folds, half) for half in (left[::2], left[1::2]) if len(half)]
        rest = rest if len(set(folds) - {_NEVER}) > 2 else []
        return cls(pieces, Table({"example": examples, "label": labels}), marks, rest)
