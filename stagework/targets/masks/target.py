"""The mask target: a class for each voxel, learnt on patches and scored on whole scans."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial, reduce
from itertools import starmap
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import AugmentSettings, ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.devices.precision import without_tf32
from stagework.evaluation.measures import Measure
from stagework.inputs.volume.boxes import volume
from stagework.store.columns import Table, each
from stagework.store.identity import OUTLINED, VOID
from stagework.store.labels import value_counts
from stagework.targets.classes.target import ClassPrior, class_weights
from stagework.targets.masks.labels import MaskLabels, scan_input
from stagework.targets.masks.measures import (
    dice,
    overlap_measures,
    region_dice,
    surface_measures,
    surface_scores,
    where_outlined,
    without_void,
)
from stagework.targets.masks.objectives import OVERLAPS, starting_at_shares, voxel_xent
from stagework.targets.masks.postprocessing import (
    choose_postprocessing,
    describe_postprocessing,
    dice_of_choices,
)
from stagework.targets.target import Crop, Mistakes, Outputs, Run, Target
from stagework.task import Batch, Calibration, Evaluation, Objective

_WIDEST_SPACINGS = 1.25  # the ratio within which a model still does well on another's grid


class MaskTarget(Target[MaskLabels]):
    default_objectives = ("xent", "dice")
    final_pass = "choices"
    example_score_name = "Dice"
    unknown_labels_effect = "so they count as background"

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        super().__init__(facts, settings)
        augment = getattr(settings, "augment", AugmentSettings())
        self._mirror_axes = list(augment.reflect or [0])
        # Compressed, by model and row, so that a report need not segment the scans again.
        self._scored = WeakKeyDictionary[nn.Module, dict[int, tuple[bytes, tuple[int, ...]]]]()

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return class_weights(self.labels, self.settings)

    def head(self, features: int) -> nn.Module:
        layer = nn.Conv3d(features, len(self.labels.classes), 1)
        return starting_at_shares(layer, self.labels.counts)

    def prior(self, input_name: str) -> nn.Module:
        return ClassPrior(self.labels.counts, input_name, per_voxel=True)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        assert crop, "a mask needs an input that is cut from a grid"
        weights = {} if self._weights is None else {"class_weights": chunks.send(self._weights)}
        outlined = {OUTLINED: chunks.take(OUTLINED, rows)} if OUTLINED in chunks.table else {}
        void = {VOID: chunks.send(np.ones(len(rows), bool))} if VOID in chunks.table else {}
        return {"label": crop("mask"), **weights, **outlined, **void}

    def sampling_weights(self, table: Table) -> None:
        return None

    def objectives(self) -> dict[str, Objective]:
        xent = partial(voxel_xent, smoothing=self.settings.label_smoothing)
        return {"xent": Objective(xent), **OVERLAPS}

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].softmax(1)}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """Return nothing: a patch has only its loss. The measures come from `score_masks`."""
        return {}

    @torch.no_grad()
    @without_tf32()
    def segment(self, runs: Sequence[Run], row: int, chosen: Calibration) -> np.ndarray:
        """Predict each voxel's class on the scan's own grid, by the mean of the runs' models."""
        first, shape = runs[0], runs[0].chunks.table["own_shape"][row]
        if isinstance(first.model, ClassPrior):
            return np.full(shape, int(first.model.log_shares.argmax()), np.uint8)

        def predict(box: np.ndarray) -> np.ndarray:
            parts = zip(runs, np.split(box, len(runs)), strict=True)
            return reduce(np.add, starmap(_probabilities, parts)) / len(runs)

        # The runs' channels are stacked, so that one window cuts them all.
        views = [volume(run.chunks.table, "voxels", row) for run in runs]
        voxels = np.concatenate(views) if len(runs) > 1 else views[0]
        scans = [scan_input(run.learner.input_set) for run in runs]
        return self.labels.segment(predict, scans, voxels, shape, chosen)

    def predictions(self, runs: Sequence[Run], calibration: Calibration) -> Table:
        rows = np.arange(len(runs[0].chunks.table))
        masks = [self.segment(runs, row, calibration).ravel() for row in rows.tolist()]
        return Table({"mask": masks, "row": rows})

    def score_whole(self, name: str, run: Run, rows: np.ndarray) -> dict[str, np.ndarray]:
        if name == "choices":
            return {name: np.array([self._dice_of_choices(run, row) for row in rows])}
        if name == "scans":  # which comes before `surfaces`
            self._keep_masks([run], rows, run.learner.calibration)
        masks = (self.scored_mask(run.model, row) for row in rows)
        return self.score_masks(name, masks, run.chunks.table, rows)

    def _dice_of_choices(self, run: Run, row: int) -> np.ndarray:
        table, classes = run.chunks.table, len(self.labels.classes)

        def segment(chosen: Calibration) -> np.ndarray:
            return without_void(self.segment([run], row, chosen), table, row)

        scores = dice_of_choices(segment, table["truth"][row], classes, self._mirror_axes)
        return where_outlined(scores, table, row)

    def final_calibration(self, columns: dict[str, np.ndarray]) -> Calibration:
        return choose_postprocessing(columns["choices"], self._mirror_axes)

    def _keep_masks(self, runs: Sequence[Run], rows: np.ndarray, chosen: Calibration) -> None:
        table = runs[0].chunks.table
        masks = (
            (row, without_void(self.segment(runs, row, chosen), table, row))
            for row in rows.tolist()
        )
        packed = {row: (zlib.compress(mask.tobytes(), 1), mask.shape) for row, mask in masks}
        self._scored[runs[0].model] = packed

    def scored_mask(self, model: nn.Module, row: int) -> np.ndarray:
        """Return what the model gave for this row when it was last scored."""
        packed, shape = self._scored[model][int(row)]
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(shape)

    def align(self, first: dict[str, Any], other: dict[str, Any]) -> list[str]:
        """Give a member the first one's spacing, since masks are averaged voxel by voxel."""
        ratios = np.abs(np.log(np.divide(other["spacing"], first["spacing"])))
        other["spacing"] = first["spacing"]
        differing = [
            key for key in ("labels", "mask_values", "channels") if other[key] != first[key]
        ]
        return [*differing, *(["spacing"] if ratios.max() > np.log(_WIDEST_SPACINGS) else [])]

    def joint_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        """Return the choices that most members made."""
        joint = {}
        for key in ("mirror", "largest_component"):
            votes = Counter(choice for chosen in calibrations for choice in chosen.get(key, ()))
            joint[key] = sorted(choice for choice in votes if 2 * votes[choice] > len(calibrations))
        return joint

    def joint_results(self, runs: Sequence[Run], calibration: Calibration) -> Table:
        results = super().joint_results(runs, calibration)
        rows, columns = results["row"], dict(results.columns)
        self._keep_masks(runs, rows, calibration)
        for name in ("scans", "surfaces"):
            masks = (self.scored_mask(runs[0].model, row) for row in rows)
            columns |= self.score_masks(name, masks, runs[0].chunks.table, rows)
        return Table(columns)

    def rescored(self, results: Table, predictions: Table, chunks: Table) -> Table:
        return Table(self.score_masks("scans", predictions["mask"], chunks, results["row"]))

    def score_masks(
        self, name: str, masks: Iterable[np.ndarray], table: Table, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the columns of the pass `scans` or `surfaces`, on the scans' own grids."""
        scans, classes = [], len(self.labels.classes)
        for mask, row in zip(masks, rows, strict=True):
            mask, truth = without_void(mask, table, row), table["truth"][row].reshape(mask.shape)
            scores = (
                surface_scores(mask, truth, classes, table["own_spacing"][row])
                if name == "surfaces"
                else {"dice": dice(mask, truth, classes)}
            )
            scans.append(
                {name: where_outlined(values, table, row) for name, values in scores.items()}
            )
            if name == "scans" and (regions := self.labels.regions.values()):
                scans[-1]["region_dice"] = np.array(region_dice(mask, truth, regions))
            table.release()
        return {column: np.array([scan[column] for scan in scans]) for column in scans[0]}

    def measures(self) -> dict[str, Measure]:
        return overlap_measures(self.labels.classes[1:], list(self.labels.regions))

    def test_measures(self) -> dict[str, Measure]:
        return surface_measures(self.labels.classes[1:])

    def findings(self, evaluation: Evaluation) -> list[str]:
        return describe_postprocessing(evaluation.calibration, self.labels.names)

    def unknown_labels(self, examples: Table, rows: np.ndarray) -> Counter[str]:
        known = set(self.labels.mask_values)
        by_scan = (np.flatnonzero(value_counts(mask)) for mask in each(examples, rows, "mask"))
        values = (
            str(value) for present in by_scan for value in present.tolist() if value not in known
        )
        return Counter(examples.meta.get("names", {}).get(value, value) for value in values)

    def example_scores(self, results: Table) -> np.ndarray:
        return np.nan_to_num(results["dice"], nan=1).mean(1)

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.masks.report import report_masks

        report_masks(evaluation, self, partial(self.scored_mask, evaluation.model), plots, details)
        return np.zeros(0, np.int64), []


def _probabilities(run: Run, box: np.ndarray) -> np.ndarray:
    run.chunks.keep_budget()
    batch = {"voxels": run.chunks.send(box[None]).float()}
    return run.learner.predict_batch(run.model, batch)["probabilities"][0].cpu().numpy()


TARGET = MaskTarget
