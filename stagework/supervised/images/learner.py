"""Batches of images, for classes and for verification."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from stagework.config.train import AugmentSettings, ObjectiveSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.inputs import augmentation
from stagework.store.batching import BatchRng
from stagework.store.labels import label_kind
from stagework.store.normaliser import Normaliser
from stagework.supervised.images.models import MODELS
from stagework.supervised.images.settings import Settings
from stagework.supervised.learner import SupervisedLearner
from stagework.targets.identities import pair_losses as metric_learning
from stagework.targets.identities.target import IdentityTarget
from stagework.targets.target import Outputs
from stagework.task import Batch, Objective

_PAIR_LOSSES = {"contrastive": metric_learning.contrastive, "triplet": metric_learning.triplet}
# People start about 1.4 apart. With a smaller margin or an easier negative, `contrastive` pushes
# nothing away, and the pull between positives collapses the embedding.
_MARGINS = {"contrastive": 2.0, "triplet": 0.5}
_MINING = {"contrastive": "hardest", "triplet": "online"}
_AUGMENT = {
    **dict.fromkeys(["class", "multilabel"], AugmentSettings(shift=0.05)),
    "number": AugmentSettings(),  # a place or an angle would not survive a shift or a mirror
    "verification": AugmentSettings(
        shift=0.08, scale=0.12, rotation=12, shear=0.1, brightness=0.25
    ),
}


class Learner(SupervisedLearner[Settings], augmentation.Augmenting):
    spatial_axes = 2
    models = MODELS

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        self.verifies = normaliser.facts["goal"] == "verification"
        target = IdentityTarget(normaliser.facts, settings.train) if self.verifies else None
        super().__init__(settings, normaliser, target)
        self._kind = "verification" if self.verifies else label_kind(normaliser.facts)
        self.augment = settings.train.augment.over(_AUGMENT[self._kind])
        self.possible_mirrors = AugmentSettings(reflect=[] if self._kind == "number" else [1])
        if self.verifies:
            self.baselines = ("pixels",)
        if self.encoder:
            self.score_batch_size = 16

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        chosen = super().chosen_objectives()
        if self._kind == "class" and chosen.keys() <= {"contrastive", "triplet"}:
            raise StageworkError(
                "train.objectives: classes are learnt by xent. Add it, "
                "or set tasks.images.ingest.goal to verification."
            )
        return chosen

    @cached_property
    def _views(self) -> int:
        """The images for each example: its own, and perhaps a positive and a negative."""
        chosen = {name for name, term in self.chosen_objectives().items() if term.weight}
        chosen &= self.objectives().keys()
        return max((3 - self._is_mined(name) for name in chosen & _PAIR_LOSSES.keys()), default=1)

    def _mining(self, objective: str) -> str:
        return self.settings.train.mining or _MINING[objective]

    def _is_mined(self, objective: str) -> bool:
        mining = self._mining(objective)
        return mining == "hardest" or (mining == "online" and objective == "triplet")

    def inputs(
        self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, view: int = 0
    ) -> Batch:
        """Each `view` is augmented with random numbers of its own."""
        batch = self.cached_inputs(chunks, rows)
        if batch and self.embeddings_suffice:
            return batch
        images = chunks.take("pixels", rows).permute(0, 3, 1, 2) / 255
        if rng:
            size = images.shape[2:]
            maps = augmentation.random_maps(self.augment, rng, size, view)
            images = augmentation.Warp(chunks, maps, size, size, "border").blended(images)
            images = augmentation.vary_brightness(images, self.augment, chunks, rng, view)
        return batch | {"images": images}

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """For the pair objectives, the rows' images are followed by those of their partners."""
        batch = super().batch(chunks, rows, rng)
        if self._views > 1:
            # Scoring has no `rng`, so there the partners follow from the row numbers.
            uniform = (
                rng.uniform("partners", 2) if rng else rows[:, None] * [0.618034, 0.414214] % 1
            )
            partners = metric_learning.partners(chunks.table, rows, uniform)[: self._views - 1]
            more = [self.inputs(chunks, own, rng, view) for view, own in enumerate(partners, 1)]
            for name in more[0]:
                batch[name] = torch.cat([batch[name], *(inputs[name] for inputs in more)])
            batch["image_identity"] = chunks.take("identity", np.concatenate([rows, *partners]))
        return batch

    def outputs_of_rows(self, outputs: Tensor | Outputs, batch: Batch) -> Outputs:
        named, anchors = super().outputs_of_rows(outputs, batch), slice(self._anchors(batch))
        return {name: named[name][anchors] for name in ("logits", "embedding") if name in named}

    def _anchors(self, batch: Batch) -> int:
        return len(batch["label"])

    def objectives(self) -> dict[str, Objective]:
        if self._kind not in ("class", "verification"):  # no two examples are the same or not
            return super().objectives()
        pairs = {name: Objective(partial(self._pair_loss, name)) for name in _PAIR_LOSSES}
        return super().objectives() | pairs

    def _pair_loss(self, name: str, outputs: Outputs, batch: Batch) -> Tensor:
        train, embedding, anchors = self.settings.train, outputs["embedding"], self._anchors(batch)
        loss = partial(_PAIR_LOSSES[name], margin=train.margin or _MARGINS[name])
        if not self._is_mined(name):
            return metric_learning.drawn(loss, embedding, anchors)
        hardest = self._mining(name) == "hardest"
        return metric_learning.mined(loss, embedding, batch["image_identity"], anchors, hardest)
