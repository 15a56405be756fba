"""The learner of the text preset."""

from typing import cast

import numpy as np
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.inputs.input import InputSet
from stagework.inputs.text.body import TextBatcher
from stagework.inputs.text.input import TextInput
from stagework.store.columns import Table
from stagework.store.labels import label_index
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import InputsLearner
from stagework.supervised.text.models import MODELS, READ_GRIDS, moved_offsets
from stagework.supervised.text.settings import Settings


class Learner(InputsLearner[Settings]):
    models = MODELS

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self._batcher = cast(TextBatcher, self.batchers[""])
        self.text = self._batcher.input
        key, named = "tasks.text.train.symmetric_labels", settings.train.symmetric_labels
        if named and not self.text.state.pairs:
            raise StageworkError(
                f"{key} swaps the texts of a pair, and this data has single texts."
            )
        if named and not self.target.labels.is_one_class:
            raise StageworkError(f"{key} is for classes. Leave it empty.")
        self.text.symmetric_labels = [label_index(name, normaliser.labels, key) for name in named]

    def prepare(self, model: nn.Module, train: Table) -> None:
        additions = self.custom_additions  # which are promised real tokens
        has_additions = bool(additions.augmentations or additions.objectives)
        self._batcher.reads_grids = type(model) in READ_GRIDS and not has_additions

    def moved_rows(self, name: str, earlier: Normaliser) -> tuple[np.ndarray, Tensor] | None:
        if not name.endswith("words.offsets.weight"):
            return None
        before = cast(TextInput, InputSet.load(self.settings, earlier, per_position=False)[""])
        widths = {text.arrays["vectors"].shape[1] for text in (before, self.text)}
        return moved_offsets(before, self.text) if len(widths) == 1 else None
