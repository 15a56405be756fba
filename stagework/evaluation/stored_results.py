"""Store a model's test results, and match examples between runs to compare them."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stagework.core.log import shortened
from stagework.evaluation.intervals import Units, choose_units
from stagework.store.columns import Ragged, Table, values_of
from stagework.store.hdf5 import read_table, write_table
from stagework.store.identity import NOT_CONTENT, example_hashes
from stagework.store.labels import spelt_cell
from stagework.task import Learner

BASELINES = "baselines"
_SCORE_COLUMN = "merit"  # the stored name of an example's score


@dataclass(frozen=True)
class StoredResults:
    """A model's test results. Older ones may lack `content`, and may have `trained_on`."""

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
        groups: np.ndarray,
    ) -> Self:
        """Describe the results. `groups` numbers all examples, for the intervals."""
        tested, place, sizes = np.unique(
            results["example"], return_inverse=True, return_counts=True
        )
        about: list[str] = []
        names = [name for name in shown if name in examples]
        for _, block in examples.select("id", *names).blocks(tested):
            columns: dict[str, Any] = dict(block.columns)
            if "label" in names:
                columns["label"] = [spelt_cell(cell, examples.meta) for cell in block["label"]]
            texts = zip(block["id"], *(columns[name] for name in names), strict=True)
            about += [
                " | ".join(shortened(str(cell)) for cell in cells if cell != "")
                for _, *cells in texts
            ]
        described = {
            "id": examples["id"].take(tested),
            "about": about,
            "group": groups[tested],
            _SCORE_COLUMN: np.bincount(place, scores) / sizes,
            "content": example_hashes(examples, tested),
        }
        meta = {**meta, "test_set": _digest(examples, tested, sizes)}
        return cls(results, Table(described, meta))

    @property
    def scores(self) -> np.ndarray:
        """How well each example went, higher being better."""
        return self.examples[_SCORE_COLUMN]

    @property
    def trained_on(self) -> np.ndarray:
        is_known = "trained_on" in self.examples
        return self.examples["trained_on"] if is_known else np.zeros(len(self.examples), bool)

    def rows_of_examples(self) -> Ragged:
        sizes = np.unique(self.results["example"], return_counts=True)[1]
        return Ragged.from_lengths(np.argsort(self.results["example"], kind="stable"), sizes)

    def take(self, places: np.ndarray) -> Self:
        """Select these examples, in this order, with their results."""
        rows = self.rows_of_examples().take(places)
        numbered = {"example": np.repeat(np.arange(len(places)), rows.lengths)}
        results = Table(self.results.take(rows.values).columns | numbered, self.results.meta)
        return type(self)(results, self.examples.take(places))

    def units(self) -> Units:
        place = np.unique(self.results["example"], return_inverse=True)[1]
        return choose_units(
            self.examples["group"][place], place, self.examples.meta.get("units", "groups")
        )

    def save(self, folder: Path) -> None:
        write_table(folder / "results.h5", self.results)
        write_table(folder / "examples.h5", self.examples)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(read_table(folder / "results.h5"), read_table(folder / "examples.h5"))


def save_baselines(folder: Path, baselines: Mapping[str, Table]) -> None:
    """Store the baselines' results, whose rows are those of the model's."""
    for name, results in baselines.items():
        write_table(folder / BASELINES / f"{name}.h5", results)


def load_baselines(folder: Path) -> dict[str, Table]:
    return {path.stem: read_table(path) for path in sorted((folder / BASELINES).glob("*.h5"))}


def score_name(learner: Learner[Any]) -> str:
    """What to call an example's score."""
    is_usual = type(learner).example_scores is Learner.example_scores
    return learner.example_score_name or ("loss" if is_usual else "score")


def shown_score(score: float, name: str) -> float | str:
    """Convert a score for display. Errors are stored negated, so that higher is always better."""
    if name == "right":  # over several seeds it is a share
        return {0.0: "wrong", 1.0: "right"}.get(score, f"{score:.0%} right")
    return 0.0 - score if name in ("loss", "absolute error") else float(score)


def _digest(examples: Table, tested: np.ndarray, sizes: np.ndarray) -> str:
    """Hash the examples' content, so that renaming or resaving a file changes nothing."""
    digest = hashlib.sha256(sizes.tobytes())
    for name in sorted(set(examples.columns) - set(NOT_CONTENT)):
        lengths = hashlib.sha256()
        for _, block in examples.select(name).blocks(tested):
            digest.update(values_of(block[name]).tobytes())
            if isinstance(block[name], Ragged):
                lengths.update(block[name].lengths.tobytes())
        digest.update(lengths.digest())
    return digest.hexdigest()


def shared_examples(records: Sequence[StoredResults]) -> np.ndarray:
    """Find the examples that all records have. Return their indices, shaped (records, examples)."""
    test_sets = [record.examples.meta["test_set"] for record in records]
    if len(set(test_sets)) == 1:
        return np.tile(np.arange(len(records[0].examples)), (len(records), 1))
    # Older results lack `content`, and borrow it from a record with the same test set.
    pairs = list(zip(test_sets, records, strict=True))
    with_content = {key: record for key, record in pairs if "content" in record.examples}
    places = [_places(with_content.get(key, record)) for key, record in pairs]
    shared = [key for key in places[0] if all(key in lookup for lookup in places)]
    return np.array([[lookup[key] for key in shared] for lookup in places], int)


def _places(record: StoredResults) -> dict[tuple[int, int, int], int]:
    """Index the examples by (content hash, number of scored rows, copy number)."""
    if "content" not in record.examples:
        return {}
    places, copies = {}, Counter[tuple[int, int]]()
    sizes = record.rows_of_examples().lengths.tolist()
    for place, key in enumerate(zip(record.examples["content"].tolist(), sizes, strict=True)):
        places[*key, copies[key]] = place
        copies[key] += 1
    return places
