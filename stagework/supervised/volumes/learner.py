"""Batches of scans: whole ones for a class, and patches for a mask."""

import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from stagework.config.train import AugmentSettings
from stagework.devices.chunks import Chunks
from stagework.devices.precision import without_tf32
from stagework.inputs.augmentation import Augmenting
from stagework.inputs.volume.boxes import volume
from stagework.inputs.volume.patches import Patches
from stagework.inputs.volume.plan import Stride, planned_patch, planned_strides
from stagework.store.batching import BatchRng
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.volumes.models import MODELS
from stagework.supervised.volumes.settings import USUAL_LEVELS, Settings
from stagework.targets.classes.target import ClassPrior, ClassTarget
from stagework.targets.masks.measures import where_outlined
from stagework.targets.masks.objectives import OVERLAPS
from stagework.targets.masks.postprocessing import choose_postprocessing, dice_of_choices
from stagework.targets.masks.segmenting import segment
from stagework.targets.masks.target import MaskTarget
from stagework.targets.target import Target
from stagework.task import Batch, Calibration, Objective

_MIRRORS = {
    **dict.fromkeys(["class", "multilabel"], AugmentSettings(reflect=[0, 1, 2], swap_axes=True)),
    "number": AugmentSettings(),  # a place or a width would not survive a mirror or a turn
    "mask": AugmentSettings(reflect=[0]),  # left and right
}
_MASK_AUGMENT = AugmentSettings(scale=0.1, rotation=10, shear=0.05, shift=0.05, brightness=0.15)


class Learner(SupervisedLearner[Settings], Augmenting):
    spatial_axes = 3
    models = MODELS
    score_batch_size = 8
    independent_rows = True

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        facts, train = normaliser.facts, settings.train
        self.segments = "mask_values" in facts
        self._kind = label_kind(facts)
        target: Target | None = None
        augment = AugmentSettings()
        if self.segments:
            target, augment, self.free_axes = MaskTarget(facts, train), _MASK_AUGMENT, (0, 2, 3, 4)
        elif self._kind == "class":
            target = ClassTarget(facts, train, auc_first=True)
        super().__init__(settings, normaliser, target)
        self.augment = train.augment.over(augment)
        self._mirror_axes = list(self.augment.reflect or [0])
        self.possible_mirrors = _MIRRORS["mask" if self.segments else self._kind]
        if self.segments:
            self.final_pass = "choices"
        patch = self._wanted_patch()
        self.strides = self._strides(patch)
        self._step = np.prod([(1, 1, 1), *self.strides], 0)
        self.patch = -(-patch // self._step) * self._step  # which every level halves evenly
        if len(set(self.patch)) > 1:  # only a cube's axes can be swapped
            self.possible_mirrors = self.possible_mirrors.model_copy(update={"swap_axes": False})
        # Packed, by model and row, so that a report need not segment the scans again.
        self._scored = WeakKeyDictionary[nn.Module, dict[int, tuple[bytes, tuple[int, ...]]]]()

    def _wanted_patch(self) -> np.ndarray:
        facts, patch = self.normaliser.facts, self.settings.model.patch
        usual = np.array(facts["usual_shape"])
        if isinstance(patch, tuple):
            return np.array(patch)
        return planned_patch(usual, np.array(facts["spacing"])) if self.segments else usual

    def _strides(self, patch: np.ndarray) -> list[Stride]:
        levels = self.settings.model.levels
        if levels == "auto" and self.segments:
            return planned_strides(patch, np.array(self.normaliser.facts["spacing"]))
        return [(2, 2, 2)] * ((USUAL_LEVELS if levels == "auto" else levels) - 1)

    def centres(self, table: Table, rows: np.ndarray, rng: BatchRng | None) -> np.ndarray:
        """Choose each patch's centre: at random when learning a mask, else the scan's own."""
        shapes = table["shape"][rows]
        if rng is None or not self.segments:
            return shapes // 2
        centres = (rng.uniform("centre", 3) * shapes).astype(int)
        for index, (chance, which) in enumerate(rng.uniform("foreground", 2).tolist()):
            places = table["foreground"][rows[index]]
            if len(places) and chance < self.settings.train.foreground_share:
                centres[index] = np.unravel_index(places[int(which * len(places))], shapes[index])
        # Keep the patch inside the scan where there is room.
        return centres.clip(
            np.minimum(self.patch // 2, shapes // 2),
            np.maximum(shapes - self.patch // 2, shapes // 2),
        )

    def _patches(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Patches:
        centres = self.centres(chunks.table, rows, rng)
        return Patches(chunks, rows, centres, self.patch, self.augment, rng)

    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        return {"voxels": self._patches(chunks, rows, rng).intensities("voxels")}

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """The input and the truth share their patches, so that a mask moves with its scan."""
        patches = self._patches(chunks, rows, rng)
        voxels = patches.intensities("voxels")
        return {"voxels": voxels, **self.target.truth(chunks, rows, patches.labels)}

    def objectives(self) -> dict[str, Objective]:
        # The overlaps suit a mask, and also a scan's single class.
        return super().objectives() | (OVERLAPS if self._kind == "class" else {})

    @torch.no_grad()
    @without_tf32()
    def predict_box(self, model: nn.Module, chunks: Chunks, box: np.ndarray) -> np.ndarray:
        chunks.keep_budget()
        inputs = {"voxels": chunks.send(box[None]).float()}
        return self.predict_batch(model, inputs)["probabilities"][0].cpu().numpy()

    def segment(
        self, model: nn.Module, chunks: Chunks, row: int, chosen: Calibration | None = None
    ) -> np.ndarray:
        """Predict the class of each voxel, on the scan's own grid."""
        table = chunks.table
        if isinstance(model, ClassPrior):
            return np.full(table["own_shape"][row], int(model.log_shares.argmax()), np.uint8)
        plan = self.normaliser.facts | self.export_plan(chunks) | (chosen or self.calibration)
        predict = partial(self.predict_box, model, chunks)
        return segment(predict, volume(table, "voxels", row), table["own_shape"][row], plan)

    def final_calibration(self, columns: dict[str, np.ndarray]) -> Calibration:
        return choose_postprocessing(columns["choices"], self._mirror_axes)

    def _choices(self, model: nn.Module, chunks: Chunks, row: int) -> np.ndarray:
        segment_row, truth = partial(self.segment, model, chunks, row), chunks.table["truth"][row]
        scores = dice_of_choices(segment_row, truth, len(self.labels), self._mirror_axes)
        return where_outlined(scores, chunks.table, row)

    def export_plan(self, chunks: Chunks) -> dict[str, Any]:
        return {"patch": self.patch.tolist(), "step": self._step.tolist()}

    def inputs_from(self, arrays: Batch) -> Batch:
        return arrays

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert isinstance(self.target, MaskTarget)  # no other target's measures need this pass
        if name == "choices":
            return {name: np.array([self._choices(model, chunks, row) for row in rows])}
        if name == "scans":  # which comes before `surfaces`
            self.keep_masks(model, rows, (self.segment(model, chunks, row) for row in rows))
        masks = (self.scored_mask(model, row) for row in rows)
        return self.target.score_masks(name, masks, chunks.table, rows)

    def keep_masks(self, model: nn.Module, rows: np.ndarray, masks: Iterable[np.ndarray]) -> None:
        self._scored[model] = {
            row: (zlib.compress(mask.tobytes(), 1), mask.shape)
            for row, mask in zip(rows.tolist(), masks, strict=True)
        }

    def scored_mask(self, model: nn.Module, row: int) -> np.ndarray:
        """What the model gave for this row when it was last scored."""
        packed, shape = self._scored[model][int(row)]
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(shape)
