"""TabM (Gorishniy et al. 2025): several MLPs that share their weights and differ by scales."""

import shutil
from pathlib import Path

import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.inputs.body import EncoderBody
from stagework.inputs.input import input_kinds
from stagework.inputs.number.body import NumberEmbeddings
from stagework.inputs.number.input import NumberInput
from stagework.layers.common import Dropout
from stagework.layers.dense import Linear, linear
from stagework.pretrained.model import EncoderModel
from stagework.store.input_keys import unprefixed
from stagework.supervised.learner import InputsLearner
from stagework.supervised.table.settings import Settings
from stagework.task import Batch

_OF_AN_EMBEDDING = 32  # the width that an encoder's embedding is reduced to


class SharedLinear(nn.Module):
    """One weight matrix for all members, each with its own scales and bias (Wen et al. 2020)."""

    def __init__(self, inputs: int, outputs: int, members: int, is_first: bool) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs, bias=False)
        # Only the first layer's scales differ at the start, which is enough to part the members.
        self.before = nn.Parameter(
            torch.randn(members, inputs) if is_first else torch.ones(members, inputs)
        )
        self.after = nn.Parameter(torch.ones(members, outputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, vectors: Tensor) -> Tensor:
        if self.training and vectors.shape[1] == 1:
            # All members read one vector, so scale the weights, which are fewer than its copies.
            weight = (self.linear.weight * self.before[:, None]).flatten(0, 1)
            mixed = linear(vectors[:, 0], weight).unflatten(1, self.bias.shape)
        else:
            mixed = self.linear(vectors * self.before)
        return torch.addcmul(self.bias, mixed, self.after)


class TabM(EncoderModel):
    def __init__(self, learner: InputsLearner[Settings]) -> None:
        super().__init__()
        settings, inputs = learner.settings.model, learner.input_set
        numeric = {key: input for key, input in inputs.items() if isinstance(input, NumberInput)}
        self._numbers = [f"{key}.number" for key in numeric]
        self.numbers = NumberEmbeddings(sum(len(input.state.scales) for input in numeric.values()))
        self.bodies = nn.ModuleDict()
        self._encoder_folder = learner.normaliser.encoder_folder
        width = self.numbers.width
        for key, kind in input_kinds(learner.settings, learner.normaliser.facts).items():
            if inputs[key].state.encoder:
                frozen = EncoderBody(inputs[key])
                reduce = nn.Linear(frozen.width, _OF_AN_EMBEDDING)
                self.bodies[key] = nn.Sequential(frozen, Dropout(0.2), reduce)
                width += _OF_AN_EMBEDDING
            elif key not in numeric:
                self.bodies[key] = body = registry.plugin("inputs", kind, "body").BODY(inputs[key])
                width += body.width
        layers: list[nn.Module] = []
        for layer in range(settings.layers):
            shared = SharedLinear(
                settings.hidden if layer else width, settings.hidden, settings.members, not layer
            )
            layers += [shared, nn.ReLU(inplace=True), Dropout(settings.dropout)]
        self.mix = nn.Sequential(*layers)
        self.classify = learner.target.head(settings.hidden)

    def _frozen(self) -> list[EncoderBody]:
        return [module for module in self.modules() if isinstance(module, EncoderBody)]

    def load_encoder(self, has_embeddings: bool = False, folder: Path | None = None) -> None:
        for body in [] if has_embeddings else self._frozen():
            body.load()

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        if self._frozen():
            shutil.copytree(self._encoder_folder, folder, copy_function=shutil.copyfile)
        return weights

    def forward(self, batch: Batch) -> Tensor:
        """Return each member's logits along a last axis in training, and else their mean."""
        vectors = [body(unprefixed(key, batch)) for key, body in self.bodies.items()]
        if self._numbers:
            vectors.append(self.numbers(torch.cat([batch[name] for name in self._numbers], 1)))
        logits = self.classify(self.mix(torch.cat(vectors, 1)[:, None]))
        return logits.transpose(1, 2) if self.training else logits.mean(1)
