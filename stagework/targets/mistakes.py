"""The lists of the worst mistakes and of likely wrong labels, which the report shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import shortened
from stagework.task import Evaluation

MISTAKES, WRONG_LABELS = "mistakes.csv", "likely_wrong_labels.csv"
SURE = 0.9  # the confidence from which a disagreement casts doubt on the label


def write_examples(
    evaluation: Evaluation,
    path: Path,
    rows: np.ndarray,
    shown: Sequence[str],
    answers: Mapping[str, list[Any]],
) -> None:
    """`answers` has `predicted` and more columns, for these rows of the results.

    The examples' `shown` columns and their labels stand before them.
    """
    examples = evaluation.results["example"][rows]
    columns = {
        name: [shortened(str(evaluation.examples[name][example])) for example in examples]
        for name in ("id", *shown)
    } | {"label": evaluation.labels(rows), **answers}
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
