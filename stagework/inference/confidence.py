"""The columns that `predict` adds when asked: confidence, the likeliest labels, and abstention."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from stagework.config.params import mistakes_in, validate
from stagework.config.section import Section
from stagework.core.errors import StageworkError
from stagework.inference.network import Network
from stagework.store.labels import spelt_labels
from stagework.targets.answers import target_kind


class Extras(Section):
    confidence: bool = False
    top_k: PositiveInt | None = None
    abstain: Annotated[float, Field(gt=0, lt=1)] | None = None  # the accuracy that is wanted


EXTRAS = tuple(Extras.model_fields)


def extras_adder(
    network: Network | None, options: dict[str, Any]
) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
    """Check the options, and return what adds their columns to a block of predictions."""
    with mistakes_in("the options"):
        extras, kind = validate(Extras, options), network and target_kind(network.facts)
    if not extras.model_dump(exclude_defaults=True):
        return lambda block: block
    suits = kind == "class" or (kind == "multilabel" and extras == Extras(top_k=extras.top_k))
    if not (network and suits):
        raise StageworkError(
            "confidence and abstain are for a model of classes, and top_k also for one of several "
            "labels. This model predicts something else."
        )
    labels = np.array(spelt_labels(network.facts), object)
    threshold = _threshold(network.calibration, extras.abstain) if extras.abstain else None
    columns = [f"p_{label}" for label in labels]
    place_of = {label: place for place, label in enumerate(labels)}

    def add(given: Mapping[str, Any]) -> Mapping[str, Any]:
        block, added = dict(given), dict[str, Any]()
        if not set(columns) <= set(block):
            raise StageworkError("the task's Predictor does not give the p_<label> columns.")
        probabilities = np.stack([block[name] for name in columns], 1)
        if extras.confidence or extras.abstain:
            answers = [place_of[label] for label in block["label"]]
            added["confidence"] = probabilities[np.arange(len(answers)), answers]
        if threshold is not None:
            added["abstained"] = added["confidence"].astype(np.float64) < threshold
            block["label"] = np.where(added["abstained"], "", np.array(block["label"], object))
        ranked = np.argsort(-probabilities, 1, kind="stable")[:, : extras.top_k or 0]
        for rank, places in enumerate(ranked.T, 1):
            added[f"label_{rank}"] = labels[places]
            added[f"probability_{rank}"] = probabilities[np.arange(len(places)), places]
        # Beside the label, not after all probabilities.
        first = list(block)[: list(block).index(columns[0])]
        return {name: block[name] for name in first} | added | block

    return add


def _threshold(calibration: dict[str, Any], wanted: float) -> float:
    if "members" in calibration:
        raise StageworkError(
            "abstain: an ensemble has no thresholds, since each model chose its own. Choose one "
            "from the column that --confidence adds."
        )
    if "abstention" not in calibration:
        raise StageworkError(
            "abstain: this model was saved without thresholds. Train it again, with "
            "train.calibrate on."
        )
    thresholds = {float(accuracy): own for accuracy, own in calibration["abstention"].items()}
    if wanted > (most := max(thresholds, default=0)):
        raise StageworkError(
            f"abstain: on the validation split, no threshold shows an accuracy of {wanted:g}. "
            f"The most is {most:g}. Ask for less, or train with more validation data."
        )
    return thresholds[min(accuracy for accuracy in thresholds if accuracy >= wanted)]
