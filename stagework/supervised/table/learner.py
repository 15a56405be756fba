"""The learner of the table preset, and its model: a weighted sum of candidates."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stagework.inputs.body import EncoderBody
from stagework.pretrained.model import EncoderModel
from stagework.store.input_keys import unprefixed
from stagework.supervised.learner import InputsLearner
from stagework.supervised.table.candidates import FITTED
from stagework.supervised.table.network import TabM
from stagework.supervised.table.settings import NETWORK, Settings
from stagework.task import Batch


class Blend(EncoderModel):
    """It starts as the network alone. The weights that it loads decide what else it holds."""

    def __init__(self, learner: "Learner") -> None:
        super().__init__()
        self._encoder_folder = learner.normaliser.encoder_folder
        self._outputs = len(learner.labels) or 1
        self.encoders = nn.ModuleDict(
            {
                key: EncoderBody(input)
                for key, input in learner.input_set.items()
                if input.state.encoder
            }
        )
        self.candidates = nn.ModuleDict({NETWORK: TabM(learner)})

    @property
    def has_steps(self) -> bool:
        """Whether a rounding error can move an example across a tree's threshold."""
        return "trees" in self.candidates

    def forward(self, batch: Batch) -> Tensor:
        embeddings = {
            f"{key}.embedding": body(unprefixed(key, batch)) for key, body in self.encoders.items()
        }
        logits = [candidate(batch | embeddings) for candidate in self.candidates.values()]
        if len(logits) == 1:
            return logits[0]
        return torch.stack(logits, -1) @ self.get_buffer("shares")

    def load_state_dict(self, state_dict: Mapping[str, Any], *more: Any, **options: Any) -> Any:
        if "shares" in state_dict:
            tensors = {
                name: unprefixed(f"candidates.{name}", state_dict)
                for name in sorted([*FITTED, NETWORK])
            }
            self.candidates = nn.ModuleDict(
                {
                    name: FITTED[name](own, self._outputs)
                    if name in FITTED
                    else self.candidates[name]
                    for name, own in tensors.items()
                    if own
                }
            )
            self.register_buffer("shares", state_dict["shares"])
        return super().load_state_dict(state_dict, *more, **options)

    def load_encoder(self) -> None:
        for body in self.encoders.values():
            assert isinstance(body, EncoderBody)
            body.load()

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        if self.encoders:
            shutil.copytree(self._encoder_folder, folder, copy_function=shutil.copyfile)
        return weights


class Learner(InputsLearner[Settings]):
    models = dict.fromkeys(Settings.recipes, Blend)
    embeddings_suffice = True  # its encoders stay frozen
