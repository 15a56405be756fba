"""The columns that `predict` adds when asked: confidence, the likeliest labels, and abstention."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from stagework.config.params import mistakes_in, validate
from stagework.config.section import Section
from stagework.core.errors import StageworkError
from stagework.targets.classes.target import ClassTarget
from stagework.targets.multilabel.target import MultilabelTarget
from stagework.task import Calibration, Learner


class Extras(Section):
    confidence: bool = False
    top_k: PositiveInt | None = None
    abstain: Annotated[float, Field(gt=0, lt=1)] | None = None  # the accuracy that is wanted


def extras_adder(
    learner: Learner[Any], options: dict[str, Any]
) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Check the options, and return what adds their columns to a block of predictions."""
    with mistakes_in("the options"):
        extras, target = validate(Extras, options), getattr(learner, "target", None)
    if not extras.model_dump(exclude_defaults=True):
        return lambda block: block
    if not isinstance(target, ClassTarget) and not (
        isinstance(target, MultilabelTarget) and extras == Extras(top_k=extras.top_k)
    ):
        raise StageworkError(
            "confidence and abstain are for a model of classes, and top_k also for one of several "
            "labels. This model predicts something else."
        )
    labels, calibration = np.array(target.labels, object), getattr(learner, "calibration", {})
    threshold = _threshold(calibration, extras.abstain) if extras.abstain else None
    columns = [f"p_{label}" for label in labels]

    def add(block: pd.DataFrame) -> pd.DataFrame:
        if not set(columns) <= set(block):
            raise StageworkError("the task's Predictor does not give the p_<label> columns.")
        probabilities, added = block[columns].to_numpy(), dict[str, Any]()
        if extras.confidence or extras.abstain:
            added["confidence"] = probabilities.max(1)
        if threshold is not None:
            added["abstained"] = added["confidence"].astype(np.float64) < threshold
            block = block.assign(label=block["label"].mask(added["abstained"], ""))
        ranked = np.argsort(-probabilities, 1, kind="stable")[:, : extras.top_k or 0]
        for rank, places in enumerate(ranked.T, 1):
            added[f"label_{rank}"] = labels[places]
            added[f"probability_{rank}"] = probabilities[np.arange(len(block)), places]
        at = block.columns.get_loc(columns[0])  # beside the label, not after all probabilities
        parts = [block.iloc[:, :at], pd.DataFrame(added), block.iloc[:, at:]]
        return pd.concat(parts, axis=1)

    return add


def _threshold(calibration: Calibration, wanted: float) -> float:
    if "abstention" not in calibration:
        raise StageworkError(
            "abstain: this model was saved without thresholds, by an earlier release or with "
            "train.calibrate set to false. Train it again."
        )
    thresholds = {float(accuracy): own for accuracy, own in calibration["abstention"].items()}
    if wanted > (most := max(thresholds, default=0)):
        raise StageworkError(
            f"abstain: on the validation split, no threshold shows an accuracy of {wanted:g}. "
            f"The most is {most:g}. Ask for less, or train with more validation data."
        )
    return thresholds[min(accuracy for accuracy in thresholds if accuracy >= wanted)]
