"""Texts' tokens as the padded sequences that an encoder reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Texts = Sequence[Sequence[int] | np.ndarray]  # the tokens of one example's one or two texts


def encoder_batch(description: dict[str, Any], examples: Sequence[Texts]) -> dict[str, np.ndarray]:
    """Give `ids0`, `types0`, `mask0` and `second0`, which is true from where a second text starts.

    Second texts that are encoded apart have the same with a 1.
    """
    template = description["template"]
    if description["pairs"] != "apart":
        return sequences(template, examples, 0)
    first, second = ([[texts[side]] for texts in examples] for side in (0, 1))
    return sequences(template, first, 0) | sequences(template, second, 1)


def sequences(
    template: list[list[int]], examples: Sequence[Texts], side: int
) -> dict[str, np.ndarray]:
    """The template lists special tokens with their types. -1 and -2 stand for the texts."""
    rows = [
        [texts[-1 - token] if token < 0 else [token] for token, _ in template] for texts in examples
    ]
    sizes = np.array([list(map(len, pieces)) for pieces in rows])
    lengths = sizes.sum(1).clip(1)  # without special tokens, a text may have none at all
    mask = np.arange(lengths.max()) < lengths[:, None]
    filled = np.arange(lengths.max()) < sizes.sum(1)[:, None]
    ids, types = np.zeros((2, *mask.shape), np.int64)
    ids[filled] = np.concatenate([piece for pieces in rows for piece in pieces])
    types[filled] = np.repeat([kind for _, kind in template] * len(rows), sizes.ravel())
    tokens = [token for token, _ in template]
    second = np.full(mask.shape, side == 1)
    if -2 in tokens:
        second = np.arange(lengths.max()) >= sizes[:, : tokens.index(-2)].sum(1, keepdims=True)
    arrays = {"ids": ids, "types": types, "mask": mask, "second": second}
    return {f"{name}{side}": array for name, array in arrays.items()}
