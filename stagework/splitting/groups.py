"""Join examples into groups that must share a split: copies, a reader's groups, and people."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.splitting.columns import Steering, numbered
from stagework.splitting.people import Ids, find_people
from stagework.splitting.repeated_ids import find_repeated_id
from stagework.splitting.similar_images import similar_pairs
from stagework.store.columns import Table
from stagework.store.identity import COPY_KEY, SAVED_AS, THUMBNAIL
from stagework.store.splits import linked_groups

_LARGEST_SHARE = 0.1  # of the examples, that shared texts may join people into


def find_copies(examples: Table) -> np.ndarray:
    """Number the examples, such that copies share a number."""
    name = next((name for name in (COPY_KEY, "fingerprint") if name in examples), None)
    copies = numbered(examples[name]) if name else np.arange(len(examples))
    if THUMBNAIL not in examples:
        return copies
    pairs = similar_pairs(examples[THUMBNAIL], examples[SAVED_AS])
    keys = np.concatenate([copies, len(copies) + np.tile(np.arange(pairs.shape[1]), 2)])
    return linked_groups(np.concatenate([copies, copies[pairs.ravel()]]), keys)[: len(copies)]


def _joined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for keys in others:
        first = linked_groups(first, keys)
    return numbered(first)


@dataclass(frozen=True)
class Groups:
    """Each array has a number for each example, which related examples share."""

    copies: np.ndarray
    of_reader: np.ndarray  # such as a premise or a musical work
    ids: Sequence[Ids]
    people: np.ndarray  # an example without an id is alone
    numbers: np.ndarray  # all of these joined

    @classmethod
    def of(cls, examples: Table, copies: np.ndarray, ids: Sequence[Ids]) -> Self:
        hashed = lru_cache(1 << 12)(stable_hash)  # a group's examples are mostly adjacent
        of_reader = np.fromiter(map(hashed, examples["group"]), np.int64, len(examples))
        alone = np.arange(len(examples))
        keys = [np.where(source.known, source.numbers, -1 - alone) for source in ids]
        people = _joined(*keys) if ids else alone
        numbers = _joined(people, of_reader, copies)
        # Many people write "Thanks". Such copies are left out later, and join nobody.
        largest = max(_LARGEST_SHARE * len(alone), 3 * np.bincount(people).max())
        if ids and np.bincount(numbers).max() > largest:
            numbers = people
        return cls(copies, of_reader, ids, people, numbers)

    @property
    def unknown(self) -> np.ndarray:
        """Mark the examples without the id that others have, which could be anyone's."""
        is_unknown = ~np.any([source.known for source in self.ids], 0)
        return is_unknown & np.full(len(self.copies), any(source.is_sure for source in self.ids))

    def id_of(self, row: int, spelt: bool = False) -> str | None:
        for source in self.ids:
            if (number := source.numbers[row]) >= 0:
                return (source.spelt if spelt else source.plain)[number]
        return None


def groups_of_new_data(examples: Table) -> np.ndarray:
    """Number the groups of examples that are only scored, for their intervals."""
    steering, copies = Steering(examples, needs_named=False), find_copies(examples)
    ids = find_people(steering) or filter(None, [find_repeated_id(steering, copies)])
    return Groups.of(examples, copies, list(ids)).numbers
