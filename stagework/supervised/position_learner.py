"""The learner of texts with spans and of photos with masks. Its input has the networks."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.config.data import POSITION_INPUT
from stagework.config.train import AugmentSettings
from stagework.core.errors import StageworkError
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import InputsLearner
from stagework.targets.position_target import CountedBaseline, PositionTarget
from stagework.task import Augmentation


class PositionLearner(InputsLearner[Any]):
    def __init__(self, settings: Any, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self._target = cast(PositionTarget[Any], self.target)
        self._target.learner = self
        if (usual := self.batchers[""].augment) != AugmentSettings():
            augment = settings.train.augment.over(usual)
            self.augment_by(Augmentation(augment, AugmentSettings(), spatial_axes=2))

    def build(self, model: str) -> nn.Module:
        models = registry.plugin("inputs", self.normaliser.facts[POSITION_INPUT], "models").MODELS
        if model not in models:
            raise StageworkError(
                f"model: {model} cannot predict {self.target.labels.noun}. Leave it empty, or use "
                f"{', '.join(models)}."
            )
        return models[model](self)

    def build_baseline(self, name: str) -> nn.Module:
        return self.target.prior("label")

    def prepare(self, model: nn.Module, train: Table) -> None:
        if isinstance(model, CountedBaseline):
            model.fit(train)

    def custom_loss_inputs(self, outputs: Any, batch: Any) -> Sequence[Any]:
        return [self.outputs_of_rows(outputs, batch)["logits"]]

    def score_against(self, outputs: Any, table: Table, rows: np.ndarray) -> dict[str, Tensor]:
        columns = self._target.score_against(self.outputs_of_rows(outputs, {}), table, rows)
        return {name: torch.from_numpy(values) for name, values in columns.items()}
