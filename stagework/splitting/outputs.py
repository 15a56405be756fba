"""Write the split for the later stages, and as CSV files for people."""

from collections.abc import Iterator

import numpy as np

from stagework.config.split import SplitSettings
from stagework.core import paths
from stagework.core.files import write_csv
from stagework.core.notes import Notes
from stagework.splitting.assign import Assignment
from stagework.splitting.columns import Column, numbered
from stagework.splitting.leaks import find_conflicts, leaking_rows
from stagework.store.columns import Table
from stagework.store.hdf5 import write_table
from stagework.store.identity import input_hashes
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind, spelt_cell, value_counts
from stagework.store.splits import CALIBRATION, LATEST, POSITION, TEST, TRAIN, UNIT, VALID

_PERIODS = 10  # that a later test split is resampled in, since neighbours in time are alike
_LATEST_SHARE = 0.25  # of the test split


def write_assignment(
    examples: Table, assignment: Assignment, settings: SplitSettings, problem: str | None
) -> None:
    splits, groups, times = assignment.splits, assignment.groups, assignment.times
    units = groups.numbers.copy()
    columns = {"split": splits, UNIT: units, POSITION: _positions(assignment)}
    meta: dict[str, object] = {
        "names": settings.names,
        "units": "groups",
        "problem": problem,
        "is_by_time": assignment.is_by_time,
    }
    if times:
        tested = np.flatnonzero((splits == TEST) & times.known)
        tested = tested[np.argsort(times.values[tested], kind="stable")]
        if assignment.is_by_time and not groups.ids and len(tested) >= _PERIODS:
            units[tested] = -1 - np.arange(len(tested)) * _PERIODS // len(tested)
            meta["units"] = "periods"
        elif len(tested):
            start = tested[int((1 - _LATEST_SHARE) * len(tested))]
            columns[LATEST] = times.values >= times.values[start]
            meta[LATEST] = f"'{times.column.name}' from {times.spelt(start)}"
    if kind_named(label_kind(examples.meta)).calibrates_apart:
        columns[CALIBRATION] = _every_other_group(splits == VALID, groups.numbers)
    write_table(paths.ASSIGNMENT, Table(columns, meta))

    names = [*settings.names, "dropped"]
    rows = zip(examples["id"], splits.tolist(), examples["group"], _labels(examples), strict=True)
    listed = (
        (name, names[split], groups.id_of(row, spelt=True) or group, label)
        for row, (name, split, group, label) in enumerate(rows)
    )
    write_csv(paths.LISTED_ASSIGNMENT, ["id", "split", "group", "label"], listed)


def _positions(assignment: Assignment) -> np.ndarray:
    """Spread the training examples, and the validation examples, evenly from 0 to 1."""
    positions = np.zeros(len(assignment.splits), np.float32)
    for split in (TRAIN, VALID):
        rows = np.flatnonzero(assignment.splits == split)
        if assignment.times and assignment.is_by_time:
            places = numbered(assignment.times.values[rows])
        else:  # groups are numbered by a hash, or in the order of the file
            places = numbered(assignment.groups.numbers[rows])
            places = np.random.default_rng(0).permutation(places.max() + 1)[places]
        positions[rows] = places / (places.max() + 1.001)
    return positions


def _every_other_group(is_valid: np.ndarray, groups: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(is_valid)
    places = numbered(groups[rows])
    marks = np.zeros(len(groups), bool)
    marks[rows] = (places if places.any() else np.arange(len(rows))) % 2
    return marks


def _labels(examples: Table) -> Iterator[str]:
    meta = examples.meta
    if "mask" in examples and meta.get("target") == "mask":
        for mask in examples["mask"]:
            values = map(str, np.flatnonzero(value_counts(mask)[1:]) + 1)
            yield "|".join(meta.get("names", {}).get(value, value) for value in values)
    elif "label" in examples and isinstance(examples["label"][0], str):
        yield from (spelt_cell(cell, meta) for cell in examples["label"])
    else:
        yield from [""] * len(examples)


def write_leaks(examples: Table, assignment: Assignment, settings: SplitSettings) -> str | None:
    """List what was left out because it crossed the split, and return a summary if any did."""
    ids, names, leaks = examples["id"], settings.names, assignment.leaks
    rows = (
        (kind, ids[row], names[assignment.drawn[row]], ids[twin], names[assignment.drawn[twin]])
        for kind, pairs in leaks.items()
        for row, twin in zip(*pairs, strict=True)
    )
    write_csv(paths.LEAKS, ["same", "id", "split", "other_id", "other_split"], rows)
    if not (total := len(leaking_rows(leaks))):
        return None
    copies, ids_of = len(leaks["example"][0]), assignment.groups.ids
    shared = ids_of[0].source if ids_of else "group"
    parts = {
        f"{copies:,} have a copy": copies,
        f"{total - copies:,} have their {shared}": total - copies,
    }
    return f"{' and '.join(filter(parts.get, parts))} in another split; {paths.LEAKS} lists them."


def write_conflicts(examples: Table, assignment: Assignment, notes: Notes) -> None:
    listed = []
    if "label" in examples and "label_kind" in examples.meta:
        inputs = assignment.groups.copies
        if examples.meta.get("pairs"):  # a swapped pair may rightly have another label
            inputs = input_hashes(examples, np.arange(len(examples)))
        labels = Column.of("label", examples["label"])
        firsts: dict[int, str] = {}
        for row in find_conflicts(inputs, labels).tolist():
            name, label = examples["id"][row], spelt_cell(examples["label"][row], examples.meta)
            listed.append((name, label, firsts.setdefault(inputs[row], name)))
        if listed:
            notes.warn(
                f"{len(firsts):,} input(s) occur with different labels, such as {listed[0][0]} "
                f"('{listed[0][1][:30]}'). All are kept; {paths.CONFLICTS} lists them."
            )
    write_csv(paths.CONFLICTS, ["id", "label", "same_as"], listed)
