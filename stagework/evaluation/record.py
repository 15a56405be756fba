"""The test results, with all that is needed to compare them long after the data has gone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.core.log import shortened
from stagework.evaluation.intervals import Units, choose_units
from stagework.store.columns import Ragged, Table, values_of
from stagework.store.hdf5 import read_table, write_table
from stagework.store.splits import GIVEN_SPLIT

_SCORE_COLUMN = "merit"  # its name in format version 1
_NAMING = ("file", "id", "group", "stratum", GIVEN_SPLIT)


@dataclass(frozen=True)
class Record:
    results: Table  # a row for each scored row
    examples: Table  # a row for each test example: `id`, `about`, `group` and its score

    @classmethod
    def of(
        cls,
        results: Table,
        examples: Table,
        scores: np.ndarray,
        shown: Sequence[str],
        meta: dict[str, Any],
    ) -> Self:
        tested, place, sizes = np.unique(
            results["example"], return_inverse=True, return_counts=True
        )
        about: list[str] = []
        names = [name for name in shown if name in examples]
        for _, block in examples.select("id", *names).blocks(tested):
            texts = zip(block["id"], *(block[name] for name in names), strict=True)
            about += [" | ".join(map(shortened, filter(None, cells))) for _, *cells in texts]
        described = {
            "id": examples["id"].take(tested),
            "about": about,
            "group": [stable_hash(group) for group in examples["group"].take(tested)],
            _SCORE_COLUMN: np.bincount(place, scores) / sizes,
        }
        meta = {**meta, "test_set": _digest(examples, tested, sizes)}
        return cls(results, Table(described, meta))

    @property
    def scores(self) -> np.ndarray:
        """How well each example went, higher being better."""
        return self.examples[_SCORE_COLUMN]

    def units(self) -> Units:
        place = np.unique(self.results["example"], return_inverse=True)[1]
        return choose_units(self.examples["group"][place], place)

    def save(self, folder: Path) -> None:
        write_table(folder / "results.h5", self.results)
        write_table(folder / "examples.h5", self.examples)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(read_table(folder / "results.h5"), read_table(folder / "examples.h5"))


def _digest(examples: Table, tested: np.ndarray, sizes: np.ndarray) -> str:
    """Hash the examples' content, so that renaming or resaving a file changes nothing."""
    digest = hashlib.sha256(sizes.tobytes())
    for name in sorted(set(examples.columns) - set(_NAMING)):
        lengths = hashlib.sha256()
        for _, block in examples.select(name).blocks(tested):
            digest.update(values_of(block[name]).tobytes())
            if isinstance(block[name], Ragged):
                lengths.update(block[name].lengths.tobytes())
        digest.update(lengths.digest())
    return digest.hexdigest()
