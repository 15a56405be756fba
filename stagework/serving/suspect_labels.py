"""List the training examples whose label looks wrong."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stagework.core import paths
from stagework.sources.tables.column_names import is_id_name
from stagework.store.hdf5 import read_table
from stagework.store.input_keys import by_input
from stagework.store.other_cells import OTHER_CELLS, unpack
from stagework.targets.labels import Labels
from stagework.targets.multilabel.labels import MultiLabels
from stagework.targets.numbers.labels import NumberLabels
from stagework.targets.report_tables import SUSPECT_LABELS, write_examples
from stagework.task import Evaluation


def write_suspects(evaluation: Evaluation, labels: Labels, shown: Sequence[str]) -> None:
    """Write the table from what `baseline` found."""
    if not paths.SUSPECTS.exists():
        return
    suspects, examples = read_table(paths.SUSPECTS), evaluation.examples
    predicted, doubt = suspects["predicted"], suspects["doubt"]
    columns: dict[str, list[Any]]
    if isinstance(labels, NumberLabels):
        columns = {"predicted": _figures(predicted, ".6g"), "distance": _figures(doubt, ".6g")}
    else:
        if isinstance(labels, MultiLabels):
            names = labels.named(predicted)
        else:
            names = np.array(labels.names, object)[predicted].tolist()
        columns = {"predicted": names, "probability_of_label": _figures(np.exp(-doubt), ".3g")}
    if OTHER_CELLS in examples:
        others = [dict(unpack(examples[OTHER_CELLS][row])) for row in suspects["example"]]
        inputs = [entry.get("column") for entry in by_input(examples.meta).values()]
        found = dict.fromkeys(name for cells in others for name in cells if name not in inputs)
        for name in filter(is_id_name, found):
            columns["input_id" if name == "id" else name] = [row.get(name, "") for row in others]
    listed, rows = replace(evaluation, results=suspects), np.arange(len(suspects))
    write_examples(listed, paths.DETAILS / SUSPECT_LABELS, rows, shown, columns)


def _figures(values: np.ndarray, form: str) -> list[str]:
    return [format(value, form) for value in values]
