"""Find the classes of the training split, and number them."""

from collections import Counter
from typing import ClassVar, Self

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.inputs.input import Arrays, Columns
from stagework.store.columns import Table, each
from stagework.store.labels import sorted_labels, spelt_cell
from stagework.targets.classes.thresholds import thresholded
from stagework.targets.labels import Labels, say_label_counts
from stagework.task import Calibration

_RARE = 4  # a class is rare if the others have, on average, this many times its examples
_FEWEST_TO_COUNT = 3  # a stray label with fewer examples does not make the classes uneven


class ClassLabels(Labels):
    noun = "a class"
    is_one_class = True
    extras: ClassVar[tuple[str, ...]] = ("confidence", "top_k", "abstain", "explain")

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        counts = Counter(each(examples, train, "label"))
        labels = sorted_labels(counts)
        unseen: dict[str, str] = {}
        for label, row in zip(each(examples, held_out, "label"), held_out, strict=True):
            if label not in counts:
                unseen.setdefault(label, examples["id"][row])
        spelt_counts = {spelt_cell(label, examples.meta): counts[label] for label in labels}
        found = listing((f"'{label}' ({count:,})" for label, count in spelt_counts.items()), 10)
        if unseen:
            where = listing(
                (f"'{label}' (first at {example})" for label, example in unseen.items()), 10
            )
            raise StageworkError(
                f"the validation or test split has labels that the training split lacks: {where}. "
                f"The training labels are {found}. Fix those examples, or add some for training."
            )
        if len(labels) < 2:
            raise StageworkError(
                f"the training split has only the label {found}, and a classifier needs two or "
                "more. Check the label column and what ingest skipped."
            )
        say_label_counts(spelt_counts)
        return cls(labels=labels, label_counts=[counts[label] for label in labels])

    @property
    def headline(self) -> str | None:
        """Macro F1 if a class is rare, since accuracy would hardly notice its loss."""
        counts = [count for count in self.counts if count >= _FEWEST_TO_COUNT]
        rarest, *others = sorted(counts if len(counts) > 1 else self.counts) or [0]
        return (
            "macro_f1"
            if self.is_one_class and others and _RARE * rarest <= np.mean(others)
            else None
        )

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Number the labels. One that training never saw becomes -1."""
        numbers = {label: number for number, label in enumerate(self.classes)}
        return {"label": np.array([numbers.get(label, -1) for label in block["label"]], np.int32)}

    def answer_columns(self, predictions: Table) -> Columns:
        names, probabilities = self.names, predictions["probabilities"]
        chosen = predictions.columns.get("predicted", probabilities.argmax(1))
        shares = {f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)}
        return {"label": [names[number] for number in chosen], **shares}

    def evidence(self, predictions: Table, answered: Table) -> np.ndarray:
        """Return the log-odds, since a probability near 1 hardly moves."""
        chosen = answered.columns.get("predicted", answered["probabilities"].argmax(1))
        is_answer = np.equal.outer(np.asarray(chosen), range(len(self.classes)))
        probabilities = predictions["probabilities"].astype(np.float64).clip(1e-38)
        return np.log(probabilities[is_answer] / (probabilities * ~is_answer).sum(1))

    def answers_differ(
        self, expected: Table, actual: Arrays, chosen: Calibration, tie: float
    ) -> bool:
        thresholds = np.array(chosen.get("thresholds", 1.0))
        answers = thresholded(actual["probabilities"], thresholds)[:, None]
        scores = expected["probabilities"] / thresholds
        gaps = scores.max(1) - np.take_along_axis(scores, answers, 1)[:, 0]
        return bool((gaps > tie / thresholds.min()).any())


LABELS = ClassLabels
