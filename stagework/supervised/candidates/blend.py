"""The model that ships when `model` is empty: a weighted sum of its members' logits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stagework.inputs.body import EncoderBody
from stagework.pretrained.model import EncoderModel, encoders_of
from stagework.store.input_keys import prefixed, unprefixed
from stagework.store.normaliser import SAVED_ENCODER
from stagework.supervised.candidates.fitted import Fitted
from stagework.supervised.learner import InputsLearner, named_outputs
from stagework.targets.target import Outputs
from stagework.task import Batch

_FROZEN = "frozen"


def first_network(model: nn.Module) -> nn.Module:
    return next(iter(model.networks.values()), model) if isinstance(model, Blend) else model


class Blend(EncoderModel):
    factors: Tensor  # of the fitted members and then the networks, each in the order of the names
    bias: Tensor

    def __init__(self, learner: InputsLearner[Any], weights: Mapping[str, Tensor]) -> None:
        """Build the members that these weights are for. A network's model is named before a `-`."""
        super().__init__()
        fitted, networks = (
            sorted({name.split(".")[0] for name in unprefixed(kind, weights)})
            for kind in ("fitted", "networks")
        )
        self.networks = nn.ModuleDict({n: learner.build(n.partition("-")[0]) for n in networks})
        members: dict[str, Fitted] = {
            name: learner.fitted[name](unprefixed(f"fitted.{name}", weights), len(weights["bias"]))
            for name in fitted
        }
        self.fitted = nn.ModuleDict(members)
        for name in ("factors", "bias"):
            self.register_buffer(name, weights[name].clone())
        self.tuned = [name for name in networks if not encoders_of(self.networks[name]).is_frozen]
        self.is_frozen = learner.embeddings_suffice = not self.tuned
        needs_frozen = len(self.tuned) < len(networks) or any(
            member.reads("embedding") for member in members.values()
        )
        inputs = learner.input_set
        self._keys = [key for key in inputs if inputs[key].state.encoder and needs_frozen]
        self.frozen = nn.ModuleList(EncoderBody(inputs[key]) for key in self._keys)
        self._folder = learner.normaliser.encoder_folder.parent

    @property
    def has_steps(self) -> bool:
        """Whether a rounding error can move an example across a tree's threshold."""
        return "trees" in self.fitted

    def encoder_folders(self) -> dict[str | None, str]:
        """Name the folder of each fine-tuned member's encoder, and under None the frozen one's."""
        names: list[str | None] = [*self.tuned, *([None] if self._keys else [])]
        return {
            name: f"{SAVED_ENCODER}-{name or _FROZEN}" if place else SAVED_ENCODER
            for place, name in enumerate(names)
        }

    def load_encoder(self, has_embeddings: bool = False, folder: Path | None = None) -> None:
        folder = folder or self._folder
        for name, saved in self.encoder_folders().items():
            if name:
                encoders_of(self.networks[name]).load_encoder(folder=folder / saved)
            elif not has_embeddings:
                for key, body in zip(self._keys, self.frozen, strict=True):
                    assert isinstance(body, EncoderBody)
                    body.load(folder / saved / key)

    def forward(self, batch: Batch) -> Outputs:
        plain, standardised = dict(batch), dict(batch)
        for key, body in zip(self._keys, self.frozen, strict=True):
            assert isinstance(body, EncoderBody)
            embedding = body.embedding(unprefixed(key, batch))
            plain |= prefixed(key, {"embedding": embedding})
            standardised |= prefixed(key, {"embedding": body.standardised(embedding)})
        outputs = [named_outputs(member(standardised)) for member in self.fitted.values()]
        outputs += [named_outputs(network(plain)) for network in self.networks.values()]
        logits = (torch.stack([output["logits"] for output in outputs], -1) * self.factors).sum(-1)
        # A pair objective needs an embedding, also where no member has one.
        return {"embedding": logits} | outputs[-1] | {"logits": logits + self.bias}
