"""Finding the test examples that several runs share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from stagework.evaluation.record import Record


def shared_examples(records: Sequence[Record]) -> np.ndarray:
    """Shaped (records, shared examples): their places in each, in the order of the first."""
    # Results without `content` know only their whole test set, whose examples another may name.
    of_set = {own.examples.meta["test_set"]: own for own in records if "content" in own.examples}
    if len({record.examples.meta["test_set"] for record in records}) == 1:
        return np.tile(np.arange(len(records[0].examples)), (len(records), 1))
    places = [_places(of_set.get(own.examples.meta["test_set"], own)) for own in records]
    shared = [key for key in places[0] if all(key in own for own in places)]
    return np.array([[own[key] for key in shared] for own in places], int)


def _places(record: Record) -> dict[tuple[int, int, int], int]:
    """By content, by the number of scored rows, and by which of several copies it is."""
    if "content" not in record.examples:
        return {}
    places, copies = {}, Counter[tuple[int, int]]()
    sizes = record.rows_of_examples().lengths.tolist()
    for place, key in enumerate(zip(record.examples["content"].tolist(), sizes, strict=True)):
        places[*key, copies[key]] = place
        copies[key] += 1
    return places
