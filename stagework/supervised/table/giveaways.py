"""Find columns that give the label away: a copy of it, a function of it, or parts of it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

_FEWEST_CLUES = 15  # differing neighbours that chance would give, for their absence to count
_SLACK = 0.005  # of those, which may remain, as from typing mistakes
_ROUNDING = 0.02  # of a product, whose factors are seldom saved exactly
_MOST_ROWS_OF_AN_ID, _FEWEST_IDS = 20, 15
_LEAST_CORRELATION = 0.9995


class Values(NamedTuple):
    numbers: np.ndarray  # a category's are arbitrary. A blank is NaN
    is_ordered: bool

    @property
    def codes(self) -> np.ndarray:
        return np.unique(self.numbers, return_inverse=True)[1]


def find_giveaways(columns: Mapping[str, Values], label: Values) -> Iterator[tuple[list[str], str]]:
    """Yield the names of columns, and how they give the label away. No row may be repeated."""
    others = {}
    for name, column in columns.items():
        if _follows_in_order(column, label) or _decides(column, label) or _is_copy(column, label):
            yield [name], "decides the label by itself"
        elif _decides(label, column):
            yield [name], "follows from the label"
        elif column.is_ordered:
            others[name] = column.numbers
    if label.is_ordered and (parts := _parts(others, label.numbers)):
        yield parts, "add up to the label, or differ by it"
    elif label.is_ordered and (label.numbers > 0).all():
        logarithms = {name: np.log(values) for name, values in others.items() if (values > 0).all()}
        if parts := _parts(logarithms, np.log(label.numbers), tolerance=_ROUNDING):
            yield parts, "multiply to the label, or have it as their ratio"


def _follows_in_order(column: Values, label: Values) -> bool:
    """Whether the column rises or falls with the label, as its logarithm or a rounding does."""
    known = ~np.isnan(column.numbers)
    if not (column.is_ordered and label.is_ordered and known.sum() >= max(30, len(known) / 2)):
        return False
    ranks = [values.numbers[known].argsort().argsort() for values in (column, label)]
    is_varied = all(len(np.unique(values.numbers[known])) >= 30 for values in (column, label))
    return is_varied and abs(np.corrcoef(*ranks)[0, 1]) >= _LEAST_CORRELATION


def _is_copy(column: Values, label: Values) -> bool:
    """Whether the column has one value for each class, however small the classes are."""
    pairs = len(set(zip(column.codes.tolist(), label.codes.tolist(), strict=True)))
    is_one_to_one = pairs == column.codes.max() + 1 == label.codes.max() + 1
    return bool(is_one_to_one and not label.is_ordered and 1 < pairs <= len(label.numbers) - 30)


def _decides(cause: Values, effect: Values) -> bool:
    """Whether rows that are neighbours by `cause` hardly ever differ in `effect`."""
    shuffled = np.random.default_rng(0).permutation(len(cause.numbers))
    order = shuffled[np.argsort(cause.codes[shuffled], kind="stable")]
    causes, effects = cause.codes[order], effect.codes[order]
    differs, is_tied = np.diff(effects) != 0, np.diff(causes) == 0
    counts = np.bincount(effects)
    by_chance = 1 - np.square(counts / len(order)).sum()
    expected = by_chance * is_tied.sum()
    # A customer's rows share a label and all of that customer's attributes, which proves nothing.
    values = len(order) - is_tied.sum()
    is_like_id = values >= _FEWEST_IDS and np.bincount(causes).max() <= _MOST_ROWS_OF_AN_ID
    if is_tied.mean() >= 0.5 and expected >= _FEWEST_CLUES and not is_like_id:
        return bool(differs[is_tied].sum() <= _SLACK * expected)
    # Otherwise each value of the effect must take one stretch of the cause's range.
    expected = by_chance * len(differs)
    is_telling = cause.is_ordered and expected >= max(_FEWEST_CLUES, 5 * len(counts))
    return bool(is_telling and differs.sum() < len(counts) + _SLACK * expected)


def _parts(columns: Mapping[str, np.ndarray], total: np.ndarray, tolerance: float = 0) -> list[str]:
    """Name the columns that, added or subtracted, give the total in nearly every row."""
    if len(columns) < 2 or len(total) < max(30, 3 * len(columns)):
        return []
    table = np.nan_to_num(np.stack(list(columns.values()), 1))
    scales = np.abs(table).max(0).clip(1e-30)
    fitted = np.linalg.lstsq(np.c_[table / scales, np.ones(len(table))], total)[0][:-1] / scales
    matters = np.abs(fitted) * table.std(0) > 1e-3 * total.std()
    signs = np.where(matters & (np.abs(np.abs(fitted) - 1) < 0.1), np.sign(fitted), 0)
    is_exact = np.abs(table @ signs - total) <= max(tolerance, 2e-3 * total.std())
    names = [name for name, sign in zip(columns, signs, strict=True) if sign]
    return names if len(names) > 1 and is_exact.mean() >= 0.98 else []
