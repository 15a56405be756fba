"""The mask target: a class for each voxel, learnt on patches and scored on whole scans."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table, each
from stagework.store.identity import OUTLINED
from stagework.store.labels import spelt_labels, value_counts
from stagework.targets.classes.target import ClassPrior, class_weights
from stagework.targets.masks.measures import (
    dice,
    overlap_measures,
    surface_measures,
    surface_scores,
    where_outlined,
)
from stagework.targets.masks.objectives import OVERLAPS, voxel_xent
from stagework.targets.masks.postprocessing import describe_postprocessing
from stagework.targets.target import Crop, Outputs, Target
from stagework.task import Batch, Evaluation, Objective


class MaskTarget(Target):
    default_objectives = ("xent", "dice")
    example_score_name = "Dice"
    unknown_labels_effect = "so they count as background"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        self.facts, self.settings = facts, settings
        self.labels: list[str] = facts["labels"]
        self.names = spelt_labels(facts)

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
        outlined = {OUTLINED: chunks.take(OUTLINED, rows)} if OUTLINED in chunks.table else {}
        return {"label": crop("mask"), **weights, **outlined}

    def objectives(self) -> dict[str, Objective]:
        xent = partial(voxel_xent, smoothing=self.settings.label_smoothing)
        return {"xent": Objective(xent), **OVERLAPS}

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].softmax(1)}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """A patch gives no result beyond its loss. The measures come from `score_masks`."""
        return {}

    def score_masks(
        self, name: str, masks: Iterable[np.ndarray], table: Table, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The columns of the pass `scans` or `surfaces`, on the scans' own grids."""
        scans, classes = [], len(self.labels)
        for mask, row in zip(masks, rows, strict=True):
            truth = table["truth"][row].reshape(mask.shape)
            scores = (
                surface_scores(mask, truth, classes, table["own_spacing"][row])
                if name == "surfaces"
                else {"dice": dice(mask, truth, classes)}
            )
            scans.append({name: where_outlined(own, table, row) for name, own in scores.items()})
            table.release()
        return {column: np.array([scan[column] for scan in scans]) for column in scans[0]}

    def measures(self) -> dict[str, Measure]:
        return overlap_measures(self.labels[1:])

    def test_measures(self) -> dict[str, Measure]:
        return surface_measures(self.labels[1:])

    def findings(self, evaluation: Evaluation) -> list[str]:
        return describe_postprocessing(evaluation.calibration, self.names)

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        known = set(self.facts["mask_values"])
        found = (np.flatnonzero(value_counts(mask)) for mask in each(examples, rows, "mask"))
        values = (str(value) for own in found for value in own.tolist() if value not in known)
        return Counter(examples.meta.get("names", {}).get(value, value) for value in values)

    def example_scores(self, results: Table) -> np.ndarray:
        return np.nan_to_num(results["dice"], nan=1).mean(1)

    def mask_values(self, classes: np.ndarray) -> np.ndarray:
        """Turn class numbers back into the values that the training masks had."""
        return np.array(self.facts["mask_values"], np.uint8)[classes]
