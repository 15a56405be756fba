"""The columns that `predict` prints for each kind of target. An export uses them without torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stagework.store.columns import Table
from stagework.store.labels import joined_labels, label_kind, spelt_labels


def target_kind(facts: Mapping[str, Any]) -> str:
    """The `label_kind` in a normaliser's facts, or else "mask" or "identity"."""
    if "mask_values" in facts:
        return "mask"
    return "identity" if facts.get("goal") == "verification" else label_kind(facts)


def named_marks(labels: Sequence[str], marks: np.ndarray) -> list[str]:
    """Each row's marked labels, in one text."""
    return [joined_labels(labels[place] for place in np.flatnonzero(row).tolist()) for row in marks]


def answer_columns(facts: Mapping[str, Any], predictions: Table) -> dict[str, Any]:
    kind, labels = target_kind(facts), spelt_labels(facts)
    if kind == "number":
        return {name: predictions[name] for name in ("value", "low", "high")}
    if kind == "identity":
        return {f"e_{index}": column for index, column in enumerate(predictions["embedding"].T)}
    probabilities = predictions["probabilities"]
    each = {f"p_{label}": own for label, own in zip(labels, probabilities.T, strict=True)}
    if kind == "multilabel":
        return {"labels": named_marks(labels, predictions["predicted"]), **each}
    chosen = predictions.columns.get("predicted", probabilities.argmax(1))
    return {"label": [labels[index] for index in chosen], **each}
