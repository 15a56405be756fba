"""The mask target: a class for each voxel, learnt on patches and scored on whole scans."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import ClassifierTrainSettings
from stagework.evaluation.measures import MOST_CLASSES_LISTED, Measure
from stagework.runtime.chunks import Chunks
from stagework.store.columns import Table, each
from stagework.targets.classes.target import ClassPrior, class_weights
from stagework.targets.masks.objectives import OVERLAPS, voxel_xent
from stagework.targets.target import Crop, Outputs, Target
from stagework.task import Batch, Objective


class MaskTarget(Target):
    default_objectives = ("xent", "dice")
    example_score_name = "Dice"
    unknown_labels_effect = "so they count as background"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        self.facts, self.settings = facts, settings
        self.labels: list[str] = facts["labels"]

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return class_weights(self.facts, self.settings)

    def head(self, features: int) -> nn.Module:
        layer = nn.Conv3d(features, len(self.labels), 1)
        # Starting from the classes' shares saves learning that most is background.
        counts = torch.tensor(self.facts["label_counts"]) + 1.0
        layer.bias = nn.Parameter((counts / counts.sum()).log())
        return layer

    def prior(self, input_name: str) -> nn.Module:
        return ClassPrior(self.facts["label_counts"], input_name, per_voxel=True)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        assert crop, "a mask needs an input that is cut from a grid"
        weights = {} if self._weights is None else {"class_weights": chunks.send(self._weights)}
        return {"label": crop("mask"), **weights}

    def objectives(self) -> dict[str, Objective]:
        xent = partial(voxel_xent, smoothing=self.settings.label_smoothing)
        return {"xent": Objective(xent), **OVERLAPS}

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].softmax(1)}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """A patch gives no result beyond its loss. The measures come from `score_masks`."""
        return {}

    def score_masks(
        self, masks: Iterable[np.ndarray], table: Table, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Compare the rows' predicted masks with the true ones, on the scans' own grids."""
        scores = [
            dice(mask.ravel(), table["truth"][row], len(self.labels))
            for mask, row in zip(masks, rows, strict=True)
        ]
        return {"dice": np.array(scores)}

    def measures(self) -> dict[str, Measure]:
        def mean_dice(classes: slice) -> Measure:
            def compute(results: Table) -> float:
                means = [
                    np.nanmean(column)
                    for column in results["dice"].T[classes]
                    if not np.isnan(column).all()
                ]
                return float(np.mean(means)) if means else np.nan

            return Measure(compute, needs="scans", is_share=True)

        is_minor = len(self.labels[1:]) > MOST_CLASSES_LISTED
        per_class = {
            f"dice.{label}": replace(
                mean_dice(slice(index, index + 1)), is_of_class=True, is_minor=is_minor
            )
            for index, label in enumerate(self.labels[1:])
        }
        return {"dice": mean_dice(slice(None)), **per_class}

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        known = set(self.facts["mask_values"])
        found = (
            np.flatnonzero(np.bincount(mask)).tolist() for mask in each(examples, rows, "mask")
        )
        return Counter(str(value) for values in found for value in values if value not in known)

    def example_scores(self, results: Table) -> np.ndarray:
        return np.nan_to_num(results["dice"], nan=1).mean(1)

    def mask_values(self, classes: np.ndarray) -> np.ndarray:
        """Turn class numbers back into the values that the training masks had."""
        return np.array(self.facts["mask_values"], np.uint8)[classes]


def dice(predicted: np.ndarray, true: np.ndarray, classes: int) -> list[float]:
    """Dice for each class but the background, or NaN where both masks lack the class."""
    scores = []
    for label in range(1, classes):
        ours, theirs = predicted == label, true == label
        both = np.count_nonzero(ours) + np.count_nonzero(theirs)
        scores.append(2 * np.count_nonzero(ours & theirs) / both if both else np.nan)
    return scores
