"""Batches of images, for classes and for verification."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.core.train_settings import AugmentSettings, ObjectiveSettings
from stagework.engine import augmentation
from stagework.engine.batches import Chunks, Draws
from stagework.engine.classifier import Classifier
from stagework.scoring import verification
from stagework.scoring.measures import Measure
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.task import Batch, Objective
from stagework.tasks.images.learning import pairs
from stagework.tasks.images.learning.models import BODIES, Baseline, Network, Outputs
from stagework.tasks.images.settings import Settings

_AUGMENT = {
    "classes": AugmentSettings(shift=0.05, reflect=[1]),
    "verification": AugmentSettings(
        shift=0.08, scale=0.12, rotation=12, shear=0.1, reflect=[1], brightness=0.25
    ),
}


class Learner(Classifier[Settings]):
    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.verifies = normaliser.facts["goal"] == "verification"
        self.augment = settings.train.augment.over(_AUGMENT[normaliser.facts["goal"]])
        if self.verifies:
            self.baselines, self.monitor = ("pixels",), "separation"

    def build(self, model: str) -> nn.Module:
        if model not in BODIES:
            return Baseline(self.normaliser.facts["label_counts"])
        mirrors = self.settings.model.mirror_average and 1 in (self.augment.reflect or [])
        return Network(model, self.normaliser, self.settings.model, mirrors)

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        chosen = super().chosen_objectives()
        if not self.verifies and "xent" not in chosen:
            raise StageworkError(
                "train.objectives: classes are learnt by xent. Add it, "
                "or set tasks.images.ingest.goal to verification."
            )
        return chosen

    @cached_property
    def _views(self) -> int:
        """How many images each example brings: an anchor, a positive, a negative."""
        chosen = {name for name, term in self.chosen_objectives().items() if term.weight}
        is_random = "triplet" in chosen and self.settings.train.mining == "random"
        return 3 if is_random or "contrastive" in chosen else 2 if "triplet" in chosen else 1

    def images(self, chunks: Chunks, rows: np.ndarray) -> Tensor:
        return chunks.take("pixels", rows).permute(0, 3, 1, 2) / 255

    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        views = [rows]
        if self._views > 1:
            uniform = (
                draws.uniform("partners", 2) if draws else rows[:, None] * [0.618034, 0.414214] % 1
            )
            views += pairs.partners(chunks.table, rows, uniform)[: self._views - 1]
        images = [self.images(chunks, view) for view in views]
        if draws:
            images = [
                self._varied(chunks, view, draws, number) for number, view in enumerate(images)
            ]
        return {
            "images": torch.cat(images) if len(images) > 1 else images[0],
            "identity": chunks.take("identity", np.concatenate(views)),
            "enrols": chunks.take("enrols", rows),
            **self.labelled(chunks, rows),
        }

    def _varied(self, chunks: Chunks, images: Tensor, draws: Draws, view: int) -> Tensor:
        size = images.shape[2:]
        maps = augmentation.random_maps(self.augment, draws, size, view)
        moved = augmentation.Warp(chunks, maps, size, size, "border").blended(images)
        return augmentation.vary_brightness(moved, self.augment, chunks, draws, view)

    def objectives(self) -> dict[str, Objective]:
        train, xent = self.settings.train, super().objectives()["xent"].compute

        def triplet(outputs: Outputs, batch: Batch) -> Tensor:
            if train.mining == "random":
                return pairs.random_triplet(outputs["embedding"], len(batch["label"]), train.margin)
            return pairs.mined_triplet(
                outputs["embedding"], batch["identity"], len(batch["label"]), train.margin
            )

        return {
            "xent": Objective(
                lambda outputs, batch: xent(outputs["logits"][: len(batch["label"])], batch)
            ),
            "contrastive": Objective(
                lambda outputs, batch: pairs.contrastive(
                    outputs["embedding"], len(batch["label"]), train.margin
                )
            ),
            "triplet": Objective(triplet),
        }

    def score(self, model: nn.Module, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:  # type: ignore[override]
        anchors = slice(len(batch["label"]))
        if not self.verifies:
            return super().score(model, outputs["logits"][anchors], batch)
        return {
            "embedding": outputs["embedding"][anchors],
            "identity": batch["identity"][anchors],
            "enrols": batch["enrols"],
        }

    def measures(self) -> dict[str, Measure]:
        return verification.verification_measures() if self.verifies else super().measures()

    def merit(self, results: Table) -> np.ndarray:
        if not self.verifies:
            return super().merit(results)
        is_right = np.ones(len(results), bool)
        is_right[verification.probes(results)] = verification.ranks(results) == 1
        return is_right
