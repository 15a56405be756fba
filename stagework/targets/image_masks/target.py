"""The mask target of photos: learnt on patches, and scored on the files' own pixels."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import nn

from stagework.evaluation.measures import Measure
from stagework.store.columns import Table, each
from stagework.store.labels import canonical_label, separate_labels
from stagework.targets.classes.target import class_weights
from stagework.targets.image_masks.colours import ColourBayes
from stagework.targets.image_masks.labels import ImageMaskLabels
from stagework.targets.masks.objectives import RATIOS, starting_at_shares
from stagework.targets.position_target import (
    PositionTarget,
    Ratio,
    mean_of_defined,
    of_each_class,
    ratios,
)
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_RATIOS: dict[str, Ratio] = {"iou": RATIOS["jaccard"], "dice": RATIOS["dice"]}


class ImageMaskTarget(PositionTarget[ImageMaskLabels]):
    column = "mask"
    default_objectives = ("xent", "dice")
    example_score_name = "mean IoU"
    unknown_labels_effect = "so their pixels are not scored"
    trivial_baseline = "colours"

    @cached_property
    def weights(self) -> np.ndarray | None:
        return class_weights(self.labels, self.settings)

    def head(self, features: int) -> nn.Module:
        return starting_at_shares(
            nn.Conv2d(features, len(self.labels.classes), 1), self.labels.counts
        )

    def prior(self, input_name: str) -> nn.Module:
        return ColourBayes(len(self.labels.classes))

    def measures(self) -> dict[str, Measure]:
        def mean(ratio: Ratio) -> Measure:
            return Measure(
                lambda r: mean_of_defined(ratios(ratio, r["counts"].sum(0))), is_share=True
            )

        def accuracy(results: Table) -> float:
            right, true, _ = results["counts"].sum((0, 2))
            return float(right / true) if true else np.nan

        means = {f"mean_{name}": mean(ratio) for name, ratio in _RATIOS.items()}
        means["pixel_accuracy"] = Measure(accuracy, is_share=True)
        return means | of_each_class(_RATIOS, self.labels.classes)

    def example_scores(self, results: Table) -> np.ndarray:
        """Leave out a class with only a few pixels in a tile, whose IoU is mostly chance."""
        counts = results["counts"]
        is_seen = counts[:, 1:].max(1) > 1e-3 * counts[:, 1].sum(1, keepdims=True)
        scores = np.where(is_seen, ratios(_RATIOS["iou"], counts), np.nan)
        return np.nan_to_num(list(map(mean_of_defined, scores)), nan=1)

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        names = (name for label in each(examples, rows, "label") for name in separate_labels(label))
        return Counter(name for name in names if canonical_label(name) not in self.labels.classes)

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.image_masks.report import draw_masks

        draw_masks(evaluation, self, plots)
        return np.zeros(0, np.int64), []


TARGET = ImageMaskTarget
