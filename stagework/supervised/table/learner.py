"""The learner of the table preset, and its model: each input's body under one head."""

import shutil
from pathlib import Path

import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.inputs.body import EncoderBody
from stagework.inputs.input import input_kinds
from stagework.layers.common import Dropout
from stagework.pretrained.model import EncoderModel
from stagework.store.input_keys import unprefixed
from stagework.supervised.learner import InputsLearner
from stagework.supervised.table.settings import Settings
from stagework.task import Batch


class Combined(EncoderModel):
    def __init__(self, learner: "Learner") -> None:
        super().__init__()
        self._encoder_folder = learner.normaliser.encoder_folder
        self.bodies = nn.ModuleDict()
        width, settings = 0, learner.settings.model
        for key, kind in input_kinds(learner.settings, learner.normaliser.facts).items():
            input = learner.input_set[key]
            make = (
                EncoderBody if input.state.encoder else registry.plugin("inputs", kind, "body").BODY
            )
            self.bodies[key] = body = make(input)
            width += body.width
        self.mix = nn.Sequential(
            nn.Linear(width, settings.hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(settings.hidden, settings.hidden),
            nn.ReLU(),
        )
        self.classify = learner.target.head(settings.hidden)
        self._encoders = [body for body in self.bodies.values() if isinstance(body, EncoderBody)]

    def forward(self, batch: Batch) -> Tensor:
        vectors = [body(unprefixed(key, batch)) for key, body in self.bodies.items()]
        return self.classify(self.mix(torch.cat(vectors, 1)))

    def load_encoder(self) -> None:
        for body in self._encoders:
            body.load()

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        if self._encoders:
            shutil.copytree(self._encoder_folder, folder, copy_function=shutil.copyfile)
        return weights


class Learner(InputsLearner[Settings]):
    models = {"mlp": Combined}
    embeddings_suffice = True  # its encoders stay frozen
