"""Batches of images, for classes and for verification."""

from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from stagework.config.train import AugmentSettings, ObjectiveSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.inputs.image.input import ImageInput
from stagework.store.batching import BatchRng
from stagework.store.normaliser import Normaliser
from stagework.supervised.images.models import MODELS
from stagework.supervised.images.settings import Settings
from stagework.supervised.learner import InputsLearner
from stagework.targets.identities import pair_losses
from stagework.targets.target import Outputs
from stagework.task import Augmentation, Batch, Objective

_PAIR_LOSSES = {"contrastive": pair_losses.contrastive, "triplet": pair_losses.triplet}
# People start about 1.4 apart. With a smaller margin or an easier negative, `contrastive` pushes
# nothing away, and the pull between positives collapses the embedding.
_MARGINS = {"contrastive": 2.0, "triplet": 0.5}
_MINING = {"contrastive": "hardest", "triplet": "online"}


_VERIFYING = AugmentSettings(shift=0.08, scale=0.12, rotation=12, shear=0.1, brightness=0.25)


class Learner(InputsLearner[Settings]):
    models = MODELS

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.image = cast(ImageInput, self.input_set[""])
        may_move = not self.target.labels.is_geometric
        usual = AugmentSettings(shift=0.05) if may_move else AugmentSettings()
        if self.target.needs_embedding:
            usual, self.baselines = _VERIFYING, ("pixels",)
        mirrors = AugmentSettings(reflect=[1] if may_move else [])
        self.augment_by(Augmentation(settings.train.augment.over(usual), mirrors, spatial_axes=2))

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        chosen = super().chosen_objectives()
        if not self.target.needs_embedding and chosen.keys() <= self._pair_objectives().keys():
            raise StageworkError(
                "train.objectives: classes are learnt by xent. Add it, "
                "or set tasks.images.ingest.goal to verification."
            )
        return chosen

    @cached_property
    def _views(self) -> int:
        """The number of images for each example: the anchor, and any positive and negative."""
        chosen = {name for name, term in self.chosen_objectives().items() if term.weight}
        chosen &= self.objectives().keys()
        return max((3 - self._is_mined(name) for name in chosen & _PAIR_LOSSES.keys()), default=1)

    def _mining(self, objective: str) -> str:
        return self.settings.train.mining or _MINING[objective]

    def _is_mined(self, objective: str) -> bool:
        mining = self._mining(objective)
        return mining == "hardest" or (mining == "online" and objective == "triplet")

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """Gather a batch. For pair objectives, the partners' images follow those of the rows."""
        batch = super().batch(chunks, rows, rng)
        if self._views > 1:
            # Scoring has no `rng`, so there the partners follow from the row numbers.
            uniform = (
                rng.uniform("partners", 2) if rng else rows[:, None] * [0.618034, 0.414214] % 1
            )
            partners = pair_losses.partners(chunks.table, rows, uniform)[: self._views - 1]
            more = [
                self.inputs(chunks, others, rng, view=view)
                for view, others in enumerate(partners, 1)
            ]
            for name in more[0]:
                batch[name] = torch.cat([batch[name], *(inputs[name] for inputs in more)])
            batch["image_identity"] = chunks.take("identity", np.concatenate([rows, *partners]))
        return batch

    def outputs_of_rows(self, outputs: Tensor | Outputs, batch: Batch) -> Outputs:
        named = super().outputs_of_rows(outputs, batch)
        anchors = slice(len(batch["label"]))
        return {name: named[name][anchors] for name in ("logits", "embedding") if name in named}

    def objectives(self) -> dict[str, Objective]:
        return super().objectives() | self._pair_objectives()

    def _pair_objectives(self) -> dict[str, Objective]:
        """Return the pair losses, or none unless the labels are classes."""
        names = _PAIR_LOSSES if self.target.labels.is_one_class else {}
        return {name: Objective(partial(self._pair_loss, name)) for name in names}

    def _pair_loss(self, name: str, outputs: Outputs, batch: Batch) -> Tensor:
        train = self.settings.train
        embedding, anchors = outputs["embedding"], len(batch["label"])
        loss = partial(_PAIR_LOSSES[name], margin=train.margin or _MARGINS[name])
        if not self._is_mined(name):
            return pair_losses.drawn(loss, embedding, anchors)
        hardest = self._mining(name) == "hardest"
        return pair_losses.mined(loss, embedding, batch["image_identity"], anchors, hardest)
