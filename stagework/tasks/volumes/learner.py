"""Batches of scans: whole ones for a class, and patches for a mask."""

from typing import Any

import numpy as np
import torch
from torch import nn

from stagework.config.train import AugmentSettings
from stagework.runtime.batching import BatchRng
from stagework.runtime.chunks import Chunks
from stagework.runtime.patches import Patches
from stagework.store.columns import Table
from stagework.store.labels import label_kind
from stagework.store.normaliser import Normaliser
from stagework.targets.classes.target import ClassTarget
from stagework.targets.masks.objectives import OVERLAPS
from stagework.targets.masks.segmenting import segment
from stagework.targets.masks.target import MaskTarget
from stagework.targets.supervised import SupervisedLearner
from stagework.targets.target import Target
from stagework.task import Batch, Objective
from stagework.tasks.volumes.data_settings import USUAL_MOST_PATCH
from stagework.tasks.volumes.models import MODELS
from stagework.tasks.volumes.settings import Settings

_CLASS_AUGMENT = AugmentSettings(reflect=[0, 1, 2], swap_axes=True)
_NUMBER_AUGMENT = AugmentSettings()  # a place or a width would not survive a mirror or a turn
_MASK_AUGMENT = AugmentSettings(scale=0.1, rotation=10, shear=0.05, shift=0.05, brightness=0.15)


class Learner(SupervisedLearner[Settings]):
    models = MODELS
    score_batch_size = 8

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        facts, train = normaliser.facts, settings.train
        self.segments = "mask_values" in facts
        self._kind, patch = label_kind(facts), facts["usual_shape"]
        target: Target | None = None
        augment = _NUMBER_AUGMENT if self._kind == "number" else _CLASS_AUGMENT
        if self.segments:
            target, augment, self.free_axes = MaskTarget(facts, train), _MASK_AUGMENT, (0, 2, 3, 4)
            patch = [min(max(side // 8 * 8, 8), USUAL_MOST_PATCH) for side in patch]
        elif self._kind == "class":
            target = ClassTarget(facts, train, auc_first=True)
        super().__init__(settings, normaliser, target)
        self.augment = train.augment.over(augment)
        self.patch = self._whole_levels(np.array(settings.model.patch or patch))

    def _whole_levels(self, size: np.ndarray) -> np.ndarray:
        """Round the size up, so that every level of the network halves it evenly."""
        step = 2 ** (self.settings.model.levels - 1)
        return (np.ceil(size / step) * step).astype(int)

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
    def segment(self, model: nn.Module, chunks: Chunks, row: int) -> np.ndarray:
        """Predict the class of each voxel, on the scan's own grid."""

        def predict(box: np.ndarray) -> np.ndarray:
            chunks.keep_budget()
            inputs = {"voxels": chunks.send(box[None]).float()}
            return self.predict_batch(model, inputs)["probabilities"][0].cpu().numpy()

        return segment(predict, chunks.table, row, self.export_plan(chunks))

    def export_plan(self, chunks: Chunks) -> dict[str, Any]:
        return {"patch": self.patch.tolist(), "step": self._whole_levels(np.ones(3)).tolist()}

    def inputs_from(self, arrays: Batch) -> Batch:
        return arrays

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert isinstance(self.target, MaskTarget)  # no other target's measures need this pass
        masks = (self.segment(model, chunks, row) for row in rows)
        return self.target.score_masks(masks, chunks.table, rows)
