"""Find the kinds of the training spans, and answer with offsets into each text."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import Listing
from stagework.inputs.input import Columns
from stagework.store.columns import Table, each
from stagework.store.labels import sorted_labels
from stagework.targets.labels import say_label_counts
from stagework.targets.position_labels import PositionLabels
from stagework.targets.spans.tags import likeliest_tags, spans_of, tags_of
from stagework.task import Calibration

SPAN_ODDS = "span_odds"  # of a calibration: the factor on a word's odds of being in a span


class SpanLabels(PositionLabels):
    """An example's `spans` are JSON lists of a start, an end and a kind."""

    noun = "spans"

    @classmethod
    def fit(cls, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Self:
        counts = kind_counts(examples, train)
        if not counts:
            raise StageworkError("no training text has a span, so there is nothing to learn.")
        kinds, spelt = sorted_labels(counts), examples.meta.get("spellings", {})
        say_label_counts({spelt.get(kind, kind): counts[kind] for kind in kinds})
        return cls(labels=kinds, label_counts=[counts[kind] for kind in kinds])

    def has_truth(self, examples: Table) -> bool:
        return "spans" in examples

    def numbered(self, spans: str) -> np.ndarray:
        """Number the kinds. Those that training lacks share the number after the last."""
        numbers = {kind: number for number, kind in enumerate(self.classes)}
        rows = [(*ends, numbers.get(kind, len(numbers))) for *ends, kind in json.loads(spans)]
        return np.array(rows, np.int32).reshape(-1, 3)

    def truth_columns(self, block: Table, inputs: Columns) -> Columns:
        """Return `tags` for training, and for scoring the `spans` that start in each row's core."""
        by_example = list(map(self.numbered, block["spans"]))
        columns: Columns = {"tags": [], "spans": []}
        for row, (example, places) in enumerate(
            zip(inputs["example"], inputs["places"], strict=True)
        ):
            spans = by_example[example]
            seen = spans[(spans[:, 1] > places[0, 0]) & (spans[:, 0] < places[-1, 1])]
            columns["tags"].append(tags_of(seen, places, len(self.classes)))
            columns["spans"].append(_starting_in(inputs["core"][row], spans))
        return columns

    def answers(
        self, probabilities: np.ndarray, chunks: Table, rows: np.ndarray, chosen: Calibration
    ) -> list[Any]:
        weighed = probabilities.copy()
        weighed[:, 0] /= chosen.get(SPAN_ODDS, 1)
        return super().answers(weighed, chunks, rows, chosen)

    def decoded(self, probabilities: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        places, core = chunks["places"][row], chunks["core"][row]
        tags = likeliest_tags(probabilities.T[: len(places)], may_go_on=places[0, 0] < core[0])
        spans = _starting_in(core, spans_of(tags, places))
        return spans[spans[:, 0] < spans[:, 1]]

    def counts_of(self, answer: np.ndarray, chunks: Table, row: int) -> np.ndarray:
        true = chunks["spans"][row]
        right = answer[(answer[:, None] == true).all(2).any(1)]
        size = len(self.classes) + 1
        return np.stack([np.bincount(own[:, 2], minlength=size) for own in (right, true, answer)])

    def joined(self, answers: list[np.ndarray], chunks: Table, rows: np.ndarray) -> np.ndarray:
        """Where two windows disagree about a span across their border, the earlier one stands."""
        spans = np.concatenate(answers)
        return spans[spans[:, 0] >= np.maximum.accumulate(np.append(0, spans[:, 1]))[:-1]]

    def answer_columns(self, predictions: Table) -> Columns:
        return self.no_answers()

    def no_answers(self) -> Columns:
        return {"spans": []}

    def write_answers(self, predictions: Table, examples: Columns, output: Path) -> Columns:
        names = self.names
        spans = [
            Listing(
                {"start": start, "end": end, "label": names[kind], "text": text[start:end]}
                for start, end, kind in answer.tolist()
            )
            for text, answer in zip(examples["text"], predictions["answer"], strict=True)
        ]
        return {"spans": spans}


def kind_counts(examples: Table, rows: np.ndarray) -> Counter[str]:
    return Counter(span[2] for spans in each(examples, rows, "spans") for span in json.loads(spans))


def _starting_in(core: np.ndarray, spans: np.ndarray) -> np.ndarray:
    return spans[(core[0] <= spans[:, 0]) & (spans[:, 0] < core[1])]


LABELS = SpanLabels
