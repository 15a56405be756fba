"""List the scores of each kind of span, and the texts with the most mistakes."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stagework.core.files import write_csv, write_json
from stagework.core.log import shortened
from stagework.report.page import MARKED_TEXTS
from stagework.targets.report_tables import MISTAKES, write_label_table
from stagework.targets.spans.target import SpanTarget
from stagework.task import Evaluation

Span = tuple[int, int, str]
_MOST_MARKED = 20


def report_spans(evaluation: Evaluation, target: SpanTarget, details: Path, most: int) -> None:
    results, labels, examples = evaluation.results, target.labels, evaluation.examples
    counts, chunks = results["counts"], evaluation.chunks.table
    right, true, predicted = counts.sum(0)[:, :-1]
    write_label_table(details, labels.names, labels.counts, right, true, predicted, {})

    errors = counts.sum(2) @ [-2, 1, 1]
    worst = np.argsort(-errors, kind="stable")[: min(most, np.count_nonzero(errors))]
    rows, spelt = results["row"][worst], examples.meta.get("spellings", {})
    listed, marked = [], []
    for row, answer in zip(rows, target.answers_in(evaluation, rows), strict=True):
        example, (first, last) = chunks["example"][row], chunks["core"][row].tolist()
        name, text = examples["id"][example], examples["text"][example]
        truth = {
            (start, end, labels.spellings.get(kind) or spelt.get(kind, kind))
            for start, end, kind in json.loads(examples["spans"][example])
            if first <= start < last
        }
        ours = {(start, end, labels.names[kind]) for start, end, kind in answer.tolist()}
        last = max([last, *(end for _, end, _ in truth | ours)])
        differences = (_in_words(text, spans) for spans in (truth - ours, ours - truth))
        listed.append([name, shortened(text[first:last], 2000), *differences])
        sides = {"true": (truth, ours, "missed"), "predicted": (ours, truth, "wrong")}
        pieces = {side: list(_pieces(text, first, last, *sides[side])) for side in sides}
        marked.append({"id": name, **pieces})
    write_csv(details / MISTAKES, ["id", "text", "missed", "wrong"], listed)
    write_json(details / MARKED_TEXTS, marked[:_MOST_MARKED])


def _in_words(text: str, spans: set[Span]) -> str:
    return "; ".join(f"{text[start:end]} ({kind})" for start, end, kind in sorted(spans))


def _pieces(
    text: str, done: int, last: int, spans: set[Span], others: set[Span], fault: str
) -> Iterator[tuple[str, str, str]]:
    """Cut the text into its words, each piece with any kind and its outcome."""
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
        if start >= done:
            yield text[done:start], "", ""
            yield (
                text[start : (done := end)],
                kind,
                "right" if (start, end, kind) in others else fault,
            )
    yield text[done:last], "", ""
