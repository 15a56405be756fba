"""Combine two numbers into one feature, since trees can only cut along one number at a time."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from stagework.inputs.number.input import NumberState, Scale
from stagework.store.columns import Table
from stagework.store.input_keys import by_input
from stagework.store.normaliser import Normaliser

_NEAR_ZERO = 1e-3  # standard deviations, which keep a divisor from being zero


def numbers_of(tables: list[Table], part: int) -> np.ndarray:
    """Return a column of zeros, since LightGBM needs a feature, and one part of every number."""
    names = sorted(name for name in tables[0].columns if name.endswith(".number"))
    columns = [np.concatenate([table[name][..., part] for table in tables]) for name in names]
    return np.concatenate([np.zeros((sum(map(len, tables)), 1), np.float32), *columns], 1)


def possible_pairs(places: Sequence[int], normaliser: Normaliser) -> np.ndarray:
    """List the sums, differences and ratios of these numbers, as rows for `combined`."""
    entries = sorted((f"{key}.number", entry) for key, entry in by_input(normaliser.facts).items())
    states = (NumberState.model_validate(entry) for _, entry in entries if "scales" in entry)
    scales = [Scale()]  # of the zeros that `numbers_of` starts with
    scales += [scale for state in states for scale in state.scales]
    pairs: list[list[float]] = []
    for first, second in combinations(places, 2):
        pairs += [[first, second, sign, 0, 0, 1] for sign in (1, -1)]
        if all(scales[place].quantiles[0] >= 0 for place in (first, second)):
            zeros = [scales[place].mean / scales[place].deviation for place in (first, second)]
            pairs.append([first, second, 0, zeros[0], 1, zeros[1] + _NEAR_ZERO])
    return np.array(pairs, np.float32).reshape(-1, 6)


def combined(first: Any, second: Any, pairs: Any) -> Any:
    """Compute the pairs from the standard scores that their first two columns name.

    It takes arrays or tensors. Each product is exact, so numpy, torch and ONNX round alike.
    """
    dividend = first + second * pairs[:, 2] + pairs[:, 3]
    return dividend / (second * pairs[:, 4] + pairs[:, 5])
