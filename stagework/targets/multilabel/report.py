"""How each label did, and the examples whose labels were missed worst."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stagework.core.files import write_csv
from stagework.evaluation.pictures import picture, short
from stagework.targets.mistakes import write_mistakes
from stagework.targets.multilabel.measures import average_precisions, label_counts
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

if TYPE_CHECKING:
    from stagework.targets.multilabel.target import MultilabelTarget

_MOST_LABELS_DRAWN = 40


def report_labels(
    evaluation: Evaluation,
    target: "MultilabelTarget",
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
            "average_precision": average_precisions(results),
            "threshold": target.thresholds(evaluation.calibration),
        }
    trained = np.array(target.facts["label_counts"])
    order = np.argsort(-trained, kind="stable")
    rows = (
        [target.labels[label], trained[label], true[label], predicted[label]]
        + ["" if np.isnan(rate[label]) else f"{rate[label]:.4f}" for rate in rates.values()]
        for label in order
    )
    write_csv(details / "labels.csv", ["label", "train", "test", "predicted", *rates], rows)
    names = [
        f"{short(label)} ({count:,})" for label, count in zip(target.labels, true, strict=True)
    ]
    _draw_labels(plots / "labels.png", names, rates, order[:_MOST_LABELS_DRAWN])

    truth, answers = results["label"], results["predicted"]
    wrong = np.flatnonzero((truth != answers).any(1))
    distance = (np.abs(results["probabilities"] - truth) * (truth != answers)).sum(1)
    worst = wrong[np.argsort(-distance[wrong], kind="stable")][:most]
    columns = {
        "predicted": target.named(answers[worst]),
        "missed": target.named(truth[worst] & ~answers[worst]),
        "added": target.named(answers[worst] & ~truth[worst]),
    }
    return write_mistakes(evaluation, details, worst, shown, columns)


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
