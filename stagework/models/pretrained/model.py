"""The models `probe`, `finetune` and `lora`: an encoder under a linear head."""

import copy
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.config.encoder import ENCODER_MODELS
from stagework.models.pretrained.alignment import Alignment
from stagework.models.pretrained.encoder import ENCODERS, Encoder
from stagework.models.pretrained.lora import add_lora, merged
from stagework.models.pretrained.network import load_network, save_network
from stagework.task import Batch

_ENCODER, _NETWORK = "encoder.", "encoder.network."
# New layers must move fast, and a fitted head on a pair's many features would only be shaken.
_PAIR_FACTOR = 8
# The encoder must change much to read a pair as one, and a firm head would hold it where it is.
_JOINT_SOFTENING = 0.2


class LinearHead(nn.Module):
    """Standardises an embedding by the training split, and gives the target's outputs for it."""

    mean: Tensor
    deviation: Tensor
    softening = 1.0  # the factor on its logits that leaves fine-tuning something to learn

    def __init__(self, learner: Any) -> None:
        super().__init__()
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(learner.normaliser.arrays[f"embedding_{name}"]))
        width = len(self.mean)
        self.classify = learner.target.head(width)
        self.project = nn.Linear(width, width, False) if learner.target.needs_embedding else None

    def standardised(self, embedding: Tensor) -> Tensor:
        return (embedding - self.mean) / self.deviation

    def forward(self, embedding: Tensor) -> dict[str, Tensor]:
        features = self.standardised(embedding)
        projected = features if self.project is None else self.project(features).float()
        return {"logits": self.classify(features), "embedding": functional.normalize(projected)}


class OnEncoder(nn.Module):
    """Until `load_encoder` is called, it reads the frozen embeddings that `embed` cached.

    So a probe is trained and tested without the encoder, and without importing transformers.
    """

    def __init__(self, name: str, learner: Any) -> None:
        super().__init__()
        self.is_frozen, self._is_lora = name == "probe", name == "lora"
        self._folder: Path = learner.normaliser.encoder_folder
        self._description, self._settings = learner.encoder, learner.settings
        self.encoder: Encoder | None = None
        self.head = LinearHead(learner)
        self.alignment: Alignment | None = None
        if not self.is_frozen and self._description["pairs"]:
            self.alignment = Alignment(self._description["width"], self.head.classify.out_features)
        self._target = learner.target
        learner.embeddings_suffice = self.is_frozen

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if self.encoder is None:
            return self.head(batch["embedding"])
        embedding, tokens = self.encoder(batch)
        # The probe was fitted exactly, and a number would keep only three digits in bf16.
        device = embedding.device.type
        can_mix = self.training and torch.amp.is_autocast_available(device)
        with torch.autocast(device, enabled=False) if can_mix else nullcontext():
            outputs = self.head(embedding)
        if self.alignment is not None:
            outputs["logits"] = outputs["logits"] + self.alignment(tokens)
        return outputs

    def load_encoder(self) -> Encoder:
        kind = ENCODERS[self._description["input"]]
        self.encoder = kind(load_network(self._folder), self._folder, self._description)
        return self.encoder.eval()

    def start_tuning(self) -> set[str]:
        """Load the encoder and choose what trains in it. Return the pretrained tensors' names."""
        if self.is_frozen:
            return set()
        network = self.load_encoder().network
        if self._is_lora:
            add_lora(network, self._settings.model.lora_rank)
        elif self._description["input"] == "text" and not self._settings.model.tune_vectors:
            # Most words are in no batch, yet the optimiser would spend most of its time on them.
            network.get_input_embeddings().requires_grad_(False)
        return {name for name in self.state_dict() if name.startswith(_ENCODER)}

    def saved_encoder(self, folder: Path) -> dict[str, Tensor]:
        """The encoder's tensors, with those of a saved one. Low-rank updates stay as they are."""
        if self.encoder is None:
            return {}
        saved = {_NETWORK + name: own for name, own in load_network(folder).state_dict().items()}
        return {
            name: saved.get(name.replace(".base_layer", ""), own)
            for name, own in self.state_dict().items()
            if name.startswith(_ENCODER)
        }

    def head_rates(self) -> dict[str, float]:
        """By the start of the parameters' names. In fine-tuning, `lr` is the encoder's alone."""
        rate = self._settings.train.head_lr
        if self.alignment is not None:
            return {"head.": rate / _PAIR_FACTOR, "alignment.": rate * _PAIR_FACTOR}
        return {} if self.is_frozen else {"head.": rate}

    @torch.no_grad()
    def soften(self) -> None:
        """Scale down what the probe has learnt, which changes none of its rankings."""
        if not self._target.has_logits:
            return
        factor, layer = self.head.softening, self.head.classify
        if self._description["pairs"] == "joint":
            factor = min(factor, _JOINT_SOFTENING)
        start = self._target.start_logits().to(layer.bias)
        layer.weight *= factor
        layer.bias.sub_(start).mul_(factor).add_(start)

    def probe(self) -> nn.Module:
        """The head alone. Before the first step it answers as the whole model does."""
        probe = copy.copy(self)
        probe._modules = {**self._modules, "encoder": None}
        return probe

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        """Write the encoder with these weights as a transformers folder. Return the other weights.

        A probe's is a plain copy, which DVC stores once for all experiments.
        """
        tuned = {
            name.removeprefix(_NETWORK): weights[name]
            for name in weights
            if name.startswith(_NETWORK)
        }
        shutil.copytree(self._folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        if self.encoder is not None:
            save_network(self.encoder.network, folder, merged(tuned))
        return {name: weights[name] for name in weights if not name.startswith(_ENCODER)}


MODELS_ON_ENCODER: dict[str, Callable[[Any], nn.Module]] = {
    name: partial(OnEncoder, name) for name in ENCODER_MODELS
}
