"""An example's label in `normalise` and `chunk`, whichever kind `ingest.label_kind` gave it."""

from typing import Any

import numpy as np

from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.targets.classes.labels import class_columns, fit_classes
from stagework.targets.multilabel.labels import fit_multilabel, multilabel_columns
from stagework.targets.numbers.labels import fit_numbers, number_columns

_FITS = {"class": fit_classes, "multilabel": fit_multilabel, "number": fit_numbers}
_COLUMNS = {"class": class_columns, "multilabel": multilabel_columns, "number": number_columns}


def fit_labels(examples: Table, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    """The facts about the labels that belong in the normaliser."""
    facts = _FITS[label_kind(examples.meta)](examples, train, held_out)
    known = examples.meta.get("spellings", {})
    spellings = {label: known[label] for label in facts.get("labels", []) if label in known}
    facts |= {key: examples.meta[key] for key in examples.meta.keys() & {"label_columns"}}
    return facts | ({"spellings": spellings} if spellings else {})


def label_columns(block: Table, facts: dict[str, Any]) -> dict[str, np.ndarray]:
    """The truth as the chunks hold it. New inputs have none."""
    return {"label": _COLUMNS[label_kind(facts)](block["label"], facts)} if "label" in block else {}
