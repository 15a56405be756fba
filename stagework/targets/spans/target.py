"""The span target: a tag for each word, scored by whole spans."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework.config.train import ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.inputs.input import Arrays
from stagework.store.columns import Table
from stagework.targets.classes.target import class_weights
from stagework.targets.masks.objectives import RATIOS
from stagework.targets.position_target import (
    PositionTarget,
    Ratio,
    mean_of_defined,
    of_each_class,
    ratios,
)
from stagework.targets.spans.dictionary import Dictionary
from stagework.targets.spans.labels import SPAN_ODDS, SpanLabels, kind_counts
from stagework.targets.target import Crop, Mistakes, Outputs
from stagework.task import Batch, Calibration, Evaluation

_RATIOS: dict[str, Ratio] = {
    "span_f1": RATIOS["dice"],
    "span_precision": RATIOS["precision"],
    "span_recall": RATIOS["recall"],
}
_ODDS = (1, 3, 0.3, 10, 30, 100)  # of equals, the first is chosen
_LEAST_GAIN = 0.002
_OUTSIDE = 3.0  # the logit by which a new head prefers no span


class SpanTarget(PositionTarget[SpanLabels]):
    column = "tags"
    example_score_name = "F1"
    unknown_labels_effect = "so their spans count as missed"
    trivial_baseline = "dictionary"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        super().__init__(facts, settings)
        self.calibrates = self.needs_calibration = settings.calibrate

    @property
    def _tags(self) -> int:
        return 2 * len(self.labels.classes) + 1

    @cached_property
    def weights(self) -> np.ndarray | None:
        weights = class_weights(self.labels, self.settings)
        return None if weights is None else np.append(np.float32(1), weights.repeat(2))

    def head(self, features: int) -> nn.Module:
        layer = nn.Linear(features, self._tags)
        layer.bias = nn.Parameter(_OUTSIDE * torch.eye(1, self._tags)[0])
        return layer

    def prior(self, input_name: str) -> nn.Module:
        return Dictionary(self._tags)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        """Every word counts alike, however long its text is."""
        words = chunks.table["tags"].lengths[rows].astype(np.float32)
        return super().truth(chunks, rows, crop) | {"weight": chunks.send(words)}

    def score_against(self, outputs: Outputs, chunks: Table, rows: np.ndarray) -> Arrays:
        """Count at each of the odds that calibration may choose."""
        answers = (self.decoded(outputs, chunks, rows, {SPAN_ODDS: odds}) for odds in _ODDS)
        by_odds = np.stack([self.counts(own, chunks, rows) for own in answers], 1)
        return {"counts": by_odds[:, 0], "counts_by_odds": by_odds.astype(np.int16)}

    def calibrate(self, valid: Table) -> Calibration:
        """Trade precision for recall as the headline asks. A model misses names that are new."""
        measures = self.measures()
        measure = measures.get(self.headline or "", measures["span_f1"]).compute
        counts = valid["counts_by_odds"].swapaxes(0, 1)
        values = np.nan_to_num([measure(Table({"counts": own})) for own in counts])
        return {SPAN_ODDS: _ODDS[np.argmax(values >= values.max() - _LEAST_GAIN)]}

    def decide(self, predictions: Table, calibration: Calibration) -> Arrays:
        if "counts_by_odds" not in predictions:
            return {}
        chosen = predictions["counts_by_odds"][:, _ODDS.index(calibration.get(SPAN_ODDS, 1))]
        return {"counts": chosen.astype(np.int64)}

    def findings(self, evaluation: Evaluation) -> list[str]:
        odds = evaluation.calibration.get(SPAN_ODDS, 1)
        said = f"A word's odds of being in a span are multiplied by {odds:g}, chosen on validation."
        return [said] if odds != 1 else []

    def measures(self) -> dict[str, Measure]:
        def overall(ratio: Ratio) -> Measure:
            def compute(results: Table) -> float:
                return float(ratios(ratio, results["counts"].sum((0, 2))[:, None])[0])

            return Measure(compute, is_share=True)

        def macro_f1(results: Table) -> float:
            return mean_of_defined(ratios(_RATIOS["span_f1"], results["counts"].sum(0)))

        measures = {name: overall(ratio) for name, ratio in _RATIOS.items()}
        measures["macro_span_f1"] = Measure(macro_f1, is_share=True)
        return measures | of_each_class(_RATIOS, self.labels.classes)

    def example_scores(self, results: Table) -> np.ndarray:
        counts = results["counts"].sum(2, keepdims=True)
        return np.nan_to_num(ratios(_RATIOS["span_f1"], counts)[:, 0], nan=1)

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        counts = kind_counts(examples, rows)
        return Counter({kind: counts[kind] for kind in counts if kind not in self.labels.classes})

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.spans.report import report_spans

        report_spans(evaluation, self, details, most)
        return np.zeros(0, np.int64), []


TARGET = SpanTarget
