"""The torch-free side of a target: its fitted labels, its truth columns and its answers.

Each kind of target has a folder with these modules:

    cells.py                 how its labels are read from a table, if they can be
    labels.py   LABELS       this interface. An export carries it
    target.py   TARGET       its head, losses and measures
    report.py                its plots and tables
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from stagework.config import registry
from stagework.config.data import POSITION_INPUT
from stagework.core.errors import listing
from stagework.core.log import is_verbose, say, say_briefly
from stagework.inputs.input import Arrays, Columns, InputSet
from stagework.store.batching import HostChunks
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.migrations import earlier_target
from stagework.store.normaliser import State

if TYPE_CHECKING:
    from stagework.task import Calibration

RunGraph = Callable[[Arrays], Arrays]  # from an exported graph's inputs to its outputs


class Labels(State):
    noun: ClassVar[str]  # what the model card says that the model predicts
    per_position: ClassVar[bool] = False  # whether each token, pixel or voxel has an answer
    is_one_class: ClassVar[bool] = False  # whether each example is in exactly one class
    is_geometric: ClassVar[bool] = False  # whether a shift or a mirror may change the answer
    is_ordered: ClassVar[bool] = False  # whether evidence against the answer also explains it
    extras: ClassVar[tuple[str, ...]] = ()  # the options of `predict` that suit it, such as `top_k`

    classes: list[str] = Field(default=[], alias="labels")
    counts: list[int] = Field(default=[], alias="label_counts")  # in the training split
    spellings: dict[str, str] = {}

    @classmethod
    @abstractmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        """Fit on the `train` rows. The `held_out` rows are for checks only."""

    @property
    def names(self) -> list[str]:
        """The classes as the user spelt them."""
        return [self.spellings.get(label, label) for label in self.classes]

    @property
    def headline(self) -> str | None:
        """The measure that these labels call for, if it is not the target's first."""
        return None

    @property
    def scale(self) -> float:
        """The usual size of a prediction, which tolerances are relative to."""
        return 1

    @abstractmethod
    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Return the truth as the chunks hold it. `inputs` are the block's transformed inputs."""

    def has_truth(self, examples: Table) -> bool:
        return "label" in examples

    @abstractmethod
    def answer_columns(self, predictions: Table) -> Columns:
        """Return the columns that `stagework predict` prints."""

    def no_answers(self) -> Columns:
        """Return those columns without rows, as far as they are known without a prediction."""
        probabilities = np.zeros((0, len(self.classes)), np.float32)
        return self.answer_columns(
            Table({"probabilities": probabilities, "predicted": np.zeros(0)})
        )

    def by_example(self, predictions: Table, chunks: Table) -> Table:
        """Join the predictions of each example's rows, which are those of `chunks` in order."""
        return predictions

    def evidence(self, predictions: Table, answered: Table) -> np.ndarray:
        """Say how strongly each prediction supports the answer in the same row of `answered`."""
        raise NotImplementedError

    def write_answers(self, predictions: Table, examples: Columns, output: Path) -> Columns:
        """Like `answer_columns`, for a target that may write its answers as files in `output`."""
        return self.answer_columns(predictions)

    def graph_inputs(self, inputs: InputSet, table: Table, rows: np.ndarray) -> Arrays:
        """Return one call's inputs for an exported graph."""
        return inputs.collate(HostChunks(table), rows)

    def graph_predictions(
        self, run: RunGraph, inputs: InputSet, table: Table, rows: np.ndarray, chosen: "Calibration"
    ) -> Table:
        """Predict one batch of rows with an exported graph."""
        return Table(run(self.graph_inputs(inputs, table, rows)))

    def answers_differ(
        self, expected: Table, actual: Arrays, chosen: "Calibration", tie: float
    ) -> bool:
        """Compare a graph's answers with torch's. Within `tie` of another, either is right."""
        return False


def say_label_counts(counts: Mapping[str, int]) -> None:
    """Print how many training examples each label has, or only the extremes of many labels."""
    entries = {label: f"'{label}' ({count:,})" for label, count in counts.items()}
    everything = f"Training labels: {listing(entries.values(), len(entries))}"
    if is_verbose() or len(entries) <= 4 or len(everything) <= 100:
        say_briefly(everything)
        return
    ranked = [
        f"'{label[:27]}{'...' * (len(label) > 27)}' ({counts[label]:,})"
        for label in sorted(counts, key=lambda label: -counts[label])
    ]
    say(
        f"{len(ranked):,} labels. Commonest: {listing(ranked[:2])}. Rarest: {listing(ranked[-2:])}."
    )


def target_kind(description: Mapping[str, Any]) -> str:
    """Name the target. `description` is the examples' `meta`, or a normaliser's facts."""
    return description.get("target") or earlier_target(description) or label_kind(description)


def labels_type(description: Mapping[str, Any]) -> type[Labels]:
    return registry.plugin("targets", target_kind(description), "labels").LABELS


def load_labels(facts: Mapping[str, Any]) -> Labels:
    return labels_type(facts).model_validate(facts)


def fit_labels(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    """Return the facts about the labels that belong in the normaliser."""
    meta = examples.meta
    labels = labels_type(meta).fit(examples, train, held_out)
    known = meta.get("spellings", {})
    spellings = {label: known[label] for label in labels.classes if label in known}
    kept = {
        key: meta[key]
        for key in ("target", "label_kind", "label_columns", "goal", POSITION_INPUT)
        if key in meta
    }
    return kept | labels.to_facts() | ({"spellings": spellings} if spellings else {})


def label_columns(block: Table, facts: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return the truth as the chunks hold it. New inputs have none."""
    labels = load_labels(facts)
    return labels.truth_columns(block, {}) if labels.has_truth(block) else {}
