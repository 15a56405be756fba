"""The list of the worst mistakes, which the report shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.files import write_csv
from stagework.core.log import shortened
from stagework.targets.target import Mistakes
from stagework.task import Evaluation


def write_mistakes(
    evaluation: Evaluation,
    details: Path,
    worst: np.ndarray,
    shown: Sequence[str],
    answers: Mapping[str, list[Any]],
) -> Mistakes:
    """`answers` has `predicted` and more columns, for the `worst` rows of the results.

    The examples' `shown` columns and their labels stand before them.
    """
    examples = evaluation.results["example"][worst]
    columns = {
        name: [shortened(str(evaluation.examples[name][example])) for example in examples]
        for name in ("id", *shown, "label")
    } | dict(answers)
    write_csv(details / "mistakes.csv", list(columns), zip(*columns.values(), strict=True))
    return worst, answers["predicted"]
