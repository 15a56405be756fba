"""How each label did, and the examples whose labels were missed worst."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stagework.report.pictures import picture, short
from stagework.targets.multilabel.labels import MultiLabels
from stagework.targets.multilabel.measures import average_precisions, label_counts
from stagework.targets.report_tables import (
    MISTAKES,
    SURE,
    WRONG_LABELS,
    write_examples,
    write_label_table,
)
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_MOST_LABELS_DRAWN = 40


def report_labels(
    evaluation: Evaluation,
    labels: MultiLabels,
    plots: Path,
    details: Path,
    most: int,
    shown: Sequence[str],
) -> Mistakes:
    results = evaluation.results
    right, true, predicted = label_counts(results)
    with np.errstate(invalid="ignore"):
        rates = {
            "precision": right / predicted,
            "recall": right / true,
            "f1": 2 * right / (true + predicted),
        }
    more = {
        "average_precision": average_precisions(results),
        "threshold": labels.thresholds(evaluation.calibration),
    }
    trained = labels.counts
    write_label_table(details, labels.names, trained, right, true, predicted, more)
    order = np.argsort(-np.array(trained), kind="stable")
    names = [f"{short(label)} ({count:,})" for label, count in zip(labels.names, true, strict=True)]
    _draw_labels(plots / "labels.png", names, rates, order[:_MOST_LABELS_DRAWN])

    truth, answers = results["label"], results["predicted"]
    wrong = np.flatnonzero((truth != answers).any(1))
    distance = (np.abs(results["probabilities"] - truth) * (truth != answers)).sum(1)
    worst = wrong[np.argsort(-distance[wrong], kind="stable")][:most]
    # Most labels are absent from most examples, so only a sure yes casts doubt.
    is_doubted = (answers & ~truth & (results["probabilities"] >= SURE)).any(1)
    for name, rows in ((MISTAKES, worst), (WRONG_LABELS, worst[is_doubted[worst]])):
        columns = {
            "predicted": labels.named(answers[rows]),
            "missed": labels.named(truth[rows] & ~answers[rows]),
            "added": labels.named(answers[rows] & ~truth[rows]),
        }
        write_examples(evaluation, details / name, rows, shown, columns)
    return worst, labels.named(answers[worst])


def _draw_labels(
    path: Path, names: list[str], rates: dict[str, np.ndarray], drawn: np.ndarray
) -> None:
    places = np.arange(len(drawn))
    with picture(path, 8, 1.5 + 0.22 * len(drawn)) as figure:
        axes = figure.subplots()
        axes.barh(places, np.nan_to_num(rates["f1"][drawn]), color="#bcd4ec", label="F1")
        for name, marker in (("precision", "o"), ("recall", "x")):
            axes.plot(rates[name][drawn], places, marker, label=name, clip_on=False)
        axes.set_yticks(places, [names[label] for label in drawn])
        part = f", for the {len(drawn)} commonest labels" if len(drawn) < len(names) else ""
        axes.set(xlim=(0, 1), ylim=(len(drawn) - 0.5, -0.5), title=f"On the test split{part}")
        axes.set_ylabel("label (test examples)")
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
