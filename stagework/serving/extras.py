"""The options of `predict` that every task with a target shares, and the confidence columns."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from stagework.config.params import mistakes_in, validate
from stagework.config.section import OneOrMore, Section
from stagework.core.errors import StageworkError
from stagework.supervised.predictor import Network

Block = Mapping[str, Any]  # columns
_OF_INPUTS = {"explain", "keep", "with_paths"}


class Extras(Section):
    confidence: bool = False
    top_k: PositiveInt | None = None
    abstain: Annotated[float, Field(gt=0, lt=1)] | None = None  # the accuracy that is wanted
    explain: bool = False
    keep: OneOrMore[str] = []
    with_paths: bool = False  # adds the column `image`, for Label Studio to show


def take_extras(options: dict[str, Any], own: Collection[str]) -> Extras:
    """Remove them from the options, except any that the task has as its `own`."""
    asked = {name: options.pop(name) for name in (options.keys() - own) & set(Extras.model_fields)}
    with mistakes_in("the options"):
        return validate(Extras, asked)


def beside_answer(block: Block, added: Block) -> Block:
    """Put the added columns before the many probabilities."""
    first = {name: block[name] for name in block if not name.startswith("p_")}
    return {**first, **added, **block}


def confidence_adder(network: Network | None, extras: Extras) -> Callable[[Block], Block]:
    """Check the options, and return what adds their columns to a block of answers."""
    if not (asked := extras.model_dump(exclude_defaults=True, exclude=_OF_INPUTS)):
        return lambda block: block
    if not (network and asked.keys() <= set(network.labels.extras)):
        raise StageworkError(
            "confidence and abstain are for a model of classes, and top_k also for one of several "
            "labels. This model predicts something else."
        )
    labels = np.array(network.labels.names, object)
    threshold = _threshold(network.calibration, extras.abstain) if extras.abstain else None
    columns = [f"p_{label}" for label in labels]
    place_of = {label: place for place, label in enumerate(labels)}

    def add(given: Block) -> Block:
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
        return beside_answer(block, added)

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
    thresholds = {
        float(accuracy): threshold for accuracy, threshold in calibration["abstention"].items()
    }
    if wanted > (most := max(thresholds, default=0)):
        raise StageworkError(
            f"abstain: on the validation split, no threshold shows an accuracy of {wanted:g}. "
            f"The most is {most:g}. Ask for less, or train with more validation data."
        )
    return thresholds[min(accuracy for accuracy in thresholds if accuracy >= wanted)]
