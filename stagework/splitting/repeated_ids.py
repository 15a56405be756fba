"""Recognise an id of any name by the data: many values, a few examples each, and like labels."""

import posixpath
import re
from collections.abc import Iterator

import numpy as np

from stagework.sources.tables.column_names import is_id_name, is_time_name, words
from stagework.sources.tables.dates import looks_like_date
from stagework.splitting.columns import Column, Steering, numbered
from stagework.splitting.people import Ids
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind

_FEWEST_VALUES = 15
_MOST_ROWS_EACH = 20  # unless the column is named like an id
_LEAST_AGREEMENT = 0.15  # 0 is chance, and 1 means that each value has a single label
_LEAST_AGREEMENT_UNLESS_CODES = 0.5  # plain words and numbers are more often something else
_CODE = re.compile(r"\d .*[^\d ]|[^\d ].* \d")  # both letters and digits, in a plain id
_DEVIATIONS = 4  # above chance, since every column gets a try
_SHUFFLES, _MOST_PAIRS = 50, 20_000
_QUANTITY = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*")
_WHOLE_NUMBER = re.compile(r"\d{1,18}([.,]0+)?")
# New data will have the same values in these, so a model may rightly learn them.
_CATEGORY = re.compile(
    r"\b(country|state|region|county|city|town|district|neighbou?rhood|zip|zipcode|postcode|postal"
    r"|category|subcategory|type|class|label|department|brand|language|age|year)\b"
)


def find_repeated_id(steering: Steering, copies: np.ndarray) -> Ids | None:
    """Return the id whose examples agree most, if any does. `copies` is equal for copies."""
    if steering.group or steering.labels is None:
        return None
    labels = _LabelDistance(steering)
    originals = np.zeros(len(copies), bool)  # copies agree, whatever their other columns hold
    originals[np.unique(copies, return_index=True)[1]] = True
    fewest = max(_FEWEST_VALUES, 2 * len(steering.classes.values) if steering.classes else 0)
    agreements = []
    for name, ids in _candidates(steering):
        rows = np.flatnonzero(ids.known & originals)
        if len(ids.plain) < fewest or 2 * ids.known.sum() < len(copies) or not len(rows):
            continue
        sizes = np.bincount(ids.numbers[rows])
        is_named = is_id_name(name)
        most = len(sizes) if is_named else min(len(sizes) / 2, _MOST_ROWS_EACH)
        if np.median(sizes[ids.numbers[rows]]) > most:
            continue
        are_codes = is_named or all(_CODE.search(value) for value in ids.plain)
        agreement = labels.agreement(_pairs(rows, ids.numbers))
        if agreement < (_LEAST_AGREEMENT if are_codes else _LEAST_AGREEMENT_UNLESS_CODES):
            continue
        if is_named or not _is_quantity(ids, rows, labels, agreement):
            agreements.append((round(agreement, 1), -len(ids.plain), ids))
    # Of two that agree as well, such as a lesion and its visit, the coarser keeps both together.
    return max(agreements, key=lambda entry: entry[:2])[2] if agreements else None


def _candidates(steering: Steering) -> Iterator[tuple[str, Ids]]:
    for name, cells in steering.samples.items():
        is_other = _CATEGORY.search(words(name)) or (is_time_name(name) and not is_id_name(name))
        if is_other or len(set(cells)) < _FEWEST_VALUES:
            continue
        if 2 * sum(
            bool(_QUANTITY.fullmatch(cell)) or looks_like_date(cell) for cell in cells
        ) < len(cells):
            yield name, Ids.of(steering.column(name))
    if steering.has_paths:
        files = steering.paths
        folders = list(map(posixpath.dirname, files.values))
        yield "id", Ids.of(Column("", folders, files.places), "folder")
        names = (re.split(r"[-_ ]", posixpath.basename(file)) for file in files.values)
        starts = ["_".join(parts[:-1]) for parts in names]
        source = f"file name prefix (such as {max(starts[:10])[:40]})"
        yield "id", Ids.of(Column("", starts, files.places), source)


def _pairs(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pair each row with another of the same value. The result is shaped (2, pairs)."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(values[rows], kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]])[:, values[rows[:-1]] == values[rows[1:]]]
    return pairs[:, :: pairs.shape[1] // _MOST_PAIRS + 1]


def _is_quantity(ids: Ids, rows: np.ndarray, labels: "_LabelDistance", agreement: float) -> bool:
    """Whether neighbouring numbers agree as equal ones do, as with an age or a count."""
    if not all(map(_WHOLE_NUMBER.fullmatch, ids.spelt)):
        return False
    if np.count_nonzero(np.diff(ids.numbers[rows])) < 1.5 * len(ids.plain):
        return False  # each value's rows are together, as in a table that is ordered by an id
    order = np.argsort([int(value) for value in ids.plain])
    one_of_each = np.zeros(len(order), np.int64)
    one_of_each[ids.numbers[rows]] = rows
    neighbours = np.stack([one_of_each[order[:-1]], one_of_each[order[1:]]])
    return labels.agreement(neighbours, deviations=2) > agreement / 2


class _LabelDistance:
    """Two labels are 1 apart if they differ. Numbers are as far apart as their ranks."""

    def __init__(self, steering: Steering) -> None:
        assert steering.labels
        self._are_names = kind_named(label_kind(steering.examples.meta)).has_names
        self._labels = steering.labels.places
        if not self._are_names:
            self._labels = numbered(np.array(steering.labels.values, float))[self._labels]

    def _mean(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.mean(first != second if self._are_names else np.abs(first - second)))

    def agreement(self, pairs: np.ndarray, deviations: float = _DEVIATIONS) -> float:
        """Return how much nearer the pairs are than shuffled labels, or 0 if chance may do that."""
        if not pairs.size:
            return 0.0
        rows, places = np.unique(pairs, return_inverse=True)
        labels, rng = self._labels[rows], np.random.default_rng(0)
        chance = [self._mean(*rng.permutation(labels)[places]) for _ in range(_SHUFFLES)]
        gain = np.mean(chance) - self._mean(*labels[places])
        return float(gain / np.mean(chance)) if gain > deviations * np.std(chance) + 1e-9 else 0.0
