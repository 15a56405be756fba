"""Finding the classes of the training masks, and moving masks between grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label, value_counts

_FOREGROUND_PLACES = 256  # kept for each scan, to centre patches on


def nearest(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resample labels to another grid that spans the same space."""
    return values[
        np.ix_(
            *(
                ((np.arange(new) + 0.5) * old / new).astype(int)
                for old, new in zip(values.shape, shape, strict=True)
            )
        )
    ]


def fit_masks(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    counts = np.zeros(256, np.int64)
    for mask in each(examples, train, "mask"):
        counts += value_counts(mask)
    values = [0, *(np.flatnonzero(counts[1:]) + 1).tolist()]
    if len(values) < 2:
        raise StageworkError("the training masks are all background, so there is nothing to learn.")
    for row, mask in zip(held_out, each(examples, held_out, "mask"), strict=True):
        if unseen := sorted(set(np.flatnonzero(value_counts(mask)).tolist()) - set(values)):
            name = examples.meta.get("names", {}).get(str(unseen[0]))
            raise StageworkError(
                f"the mask of {examples['id'][row]} has the value {unseen[0]}"
                f"{f' ({name})' if name else ''}, "
                f"and the training masks have only {values}."
            )
    names = [
        canonical_label(examples.meta.get("names", {}).get(str(value), str(value)))
        for value in values
    ]
    labels = names if len(set(names)) == len(names) else list(map(str, values))
    known = examples.meta.get("spellings", {})
    spellings = {label: known[label] for label in labels if label in known}
    facts = {"labels": labels, "label_counts": counts[values].tolist(), "mask_values": values}
    return facts | ({"spellings": spellings} if spellings else {})


def mask_columns(mask: np.ndarray, shape: np.ndarray, values: list[int]) -> dict[str, np.ndarray]:
    """Number one mask's `values` as classes.

    `truth` stays on the scan's own grid, for scoring. `mask` is resampled to `shape`, for training.
    """
    classes = np.zeros(256, np.uint8)
    classes[values] = np.arange(len(values))
    truth = classes[mask]
    resampled = nearest(truth, shape.tolist())
    places = np.flatnonzero(resampled)
    spread = places[:: max(1, len(places) // _FOREGROUND_PLACES)]
    return {"mask": resampled.ravel(), "truth": truth.ravel(), "foreground": spread}
