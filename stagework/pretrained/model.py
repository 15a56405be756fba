"""The models `probe`, `finetune` and `lora`: an encoder under a linear head."""

import copy
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.config.encoder import ENCODER_MODELS
from stagework.core.errors import StageworkError
from stagework.devices.precision import in_fp32
from stagework.layers.common import contrast
from stagework.pretrained.network import Encoder, load_encoder, load_network, save_network
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.inputs.text.encoder import PairTokens
    from stagework.supervised.learner import SupervisedLearner

_HIDDEN = 256
_SCALE = 2  # of the update, whatever its rank
_ENCODER, _NETWORK = "encoder.", "encoder.network."
# For pairs, the new layers' learning rate is multiplied by this, and the fitted head's divided.
_PAIR_FACTOR = 8
# The encoder must change much to read a pair jointly, and a confident head gives little gradient.
_JOINT_SOFTENING = 0.2


class Alignment(nn.Module):
    """Each token attends to the other text, and is compared with what it finds (Parikh et al.).

    An encoder of sentences takes thousands of examples to learn that by itself. The last layer
    starts at zero, so at first this adds nothing to the probe's logits.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(2.3))
        self.compare = nn.Linear(4 * width, _HIDDEN)
        self.match = nn.Linear(3, _HIDDEN, bias=False)
        self.combine = nn.Linear(4 * _HIDDEN, _HIDDEN)
        self.classify = nn.Linear(_HIDDEN, outputs, bias=False)
        nn.init.zeros_(self.classify.weight)

    def forward(self, tokens: "PairTokens") -> Tensor:
        first, second = tokens.first[..., None], tokens.second[..., None]
        is_across = (first & second.mT) | (second & first.mT)
        states = functional.layer_norm(tokens.states, tokens.states.shape[2:])
        scores = (states / states.shape[2]) @ states.mT * self.log_sharpness.exp()
        attended = (scores.masked_fill(~is_across, -1e4).softmax(2) @ states).to(states.dtype)
        both = contrast(states.flatten(0, 1), attended.flatten(0, 1), enhanced=True)

        # How near the word itself is to one of the other text, which the states blur.
        words = functional.normalize(tokens.words, dim=2)
        nearest = (words @ words.mT * is_across).amax(2, keepdim=True).clamp(0, 1)
        likeness = 3 * self.match(torch.cat([nearest, nearest**4, nearest**32], 2))

        compared = (self.compare(both).view_as(likeness) + likeness).relu()
        pooled = []
        for mask in (first, second):
            masked = compared * mask
            pooled += [masked.sum(1) / mask.sum(1).clamp(min=1), masked.amax(1)]
        return self.classify(self.combine(torch.cat(pooled, 1)).relu())


def add_lora(network: Any, rank: int) -> None:
    """Freeze the network, and give updates to its attention's projections, or its convolutions."""
    from peft import LoraConfig, inject_adapter_in_model

    layers = dict(network.named_modules())
    chosen = [
        name
        for name, layer in layers.items()
        if isinstance(layer, nn.Linear) and re.search("attention|attn", name)
    ] or [
        name for name, layer in layers.items() if isinstance(layer, nn.Conv2d) and layer.groups == 1
    ]
    if not chosen:
        raise StageworkError("model: this encoder has no layer that lora can update. Use finetune.")
    pattern = "|".join(map(re.escape, chosen))
    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules=pattern), network
    )


def merged(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fold the LoRA updates into the weights of the plain network."""
    plain = {
        name.replace(".base_layer", ""): weights[name] for name in weights if "lora_" not in name
    }
    for name, down in weights.items():
        if ".lora_A." in name:
            up = weights[name.replace("lora_A", "lora_B")]
            key = name.split("lora_A")[0] + "weight"
            plain[key] = plain[key] + _SCALE * (up.flatten(1) @ down.flatten(1)).view_as(plain[key])
    return plain


class LinearHead(nn.Module):
    """Standardises an embedding by the training split, and gives the target's outputs for it."""

    mean: Tensor
    deviation: Tensor
    softening = 1.0  # the factor on its logits that leaves fine-tuning something to learn

    def __init__(self, learner: "SupervisedLearner[Any]") -> None:
        super().__init__()
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(learner.normaliser.arrays[f"embedding_{name}"]))
        width = len(self.mean)
        self.classify = cast(nn.Linear, learner.target.head(width))
        self.project = nn.Linear(width, width, False) if learner.target.needs_embedding else None

    def standardised(self, embedding: Tensor) -> Tensor:
        return (embedding - self.mean) / self.deviation

    def forward(self, embedding: Tensor) -> dict[str, Tensor]:
        features = self.standardised(embedding)
        projected = features if self.project is None else self.project(features).float()
        return {"logits": self.classify(features), "embedding": functional.normalize(projected)}


class EncoderModel(nn.Module):
    """The hooks by which training and loading handle a model's encoders. By default it has none."""

    is_frozen = True
    starts_as_probe = False  # whether its `head` is fitted exactly before the first step
    head: LinearHead

    def load_encoder(self, has_embeddings: bool = False, folder: Path | None = None) -> None:
        """Load the encoders, except frozen ones if the batches will have their embeddings."""

    def start_tuning(self) -> set[str]:
        """Load the encoder and choose what trains in it. Return the pretrained tensors' names."""
        return set()

    def saved_encoder(self, folder: Path) -> dict[str, Tensor]:
        """Return the encoder's tensors with the values of a saved encoder."""
        return {}

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        """Write the encoder with these weights as a transformers folder. Return the others."""
        return weights

    def head_rates(self) -> dict[str, float]:
        """Return learning rates by the start of the parameters' names."""
        return {}

    def soften(self) -> None:
        """Scale down what the probe has learnt, which changes none of its rankings."""

    def probe(self) -> nn.Module:
        """Return the head alone. Before the first step it answers as the whole model does."""
        return self


def encoders_of(model: nn.Module) -> EncoderModel:
    return model if isinstance(model, EncoderModel) else EncoderModel()


class WithEncoder(EncoderModel):
    """A model that has one encoder. A frozen one is loaded only where no embeddings are cached."""

    def __init__(self, name: str, learner: "SupervisedLearner[Any]") -> None:
        super().__init__()
        self.is_frozen, self._is_lora = name == "probe", name == "lora"
        self._folder: Path = learner.normaliser.encoder_folder
        self._description, self._settings = learner.encoder, learner.settings
        self.encoder: Encoder | None = None

    def load_encoder(self, has_embeddings: bool = False, folder: Path | None = None) -> None:
        if not (has_embeddings and self.is_frozen):
            self.encoder = load_encoder(folder or self._folder, self._description)

    def start_tuning(self) -> set[str]:
        if self.is_frozen:
            return set()
        self.encoder = load_encoder(self._folder, self._description)
        network = self.encoder.network
        if self._is_lora:
            add_lora(network, self._settings.model.lora_rank)
        elif not getattr(self._settings.model, "tune_vectors", True):
            # Most words are in no batch, yet the optimiser would spend most of its time on them.
            network.get_input_embeddings().requires_grad_(False)
        return {name for name in self.state_dict() if name.startswith(_ENCODER)}

    def saved_encoder(self, folder: Path) -> dict[str, Tensor]:
        """Load a saved encoder's tensors. The LoRA updates stay as they are."""
        if self.encoder is None:
            return {}
        saved = {
            _NETWORK + name: tensor for name, tensor in load_network(folder).state_dict().items()
        }
        return {
            name: saved.get(name.replace(".base_layer", ""), tensor)
            for name, tensor in self.state_dict().items()
            if name.startswith(_ENCODER)
        }

    def save_encoder(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        """Write the encoder. A probe's is a plain copy, which DVC stores only once."""
        tuned = {
            name.removeprefix(_NETWORK): weights[name]
            for name in weights
            if name.startswith(_NETWORK)
        }
        shutil.copytree(self._folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        if self.encoder is not None:
            save_network(self.encoder.network, folder, merged(tuned))
        return {name: weights[name] for name in weights if not name.startswith(_ENCODER)}


class OnEncoder(WithEncoder):
    """An encoder under a linear head. Until `load_encoder`, it reads the cached embeddings.

    So a probe is trained and tested without the encoder, and without importing transformers.
    """

    starts_as_probe = True

    def __init__(self, name: str, learner: "SupervisedLearner[Any]") -> None:
        super().__init__(name, learner)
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
        with in_fp32(embedding.device):
            outputs = self.head(embedding)
        if self.alignment is not None:
            outputs["logits"] = outputs["logits"] + self.alignment(tokens)
        return outputs

    def head_rates(self) -> dict[str, float]:
        """Return the head's learning rates. In fine-tuning, `lr` is the encoder's alone."""
        rate = self._settings.train.head_lr
        if self.alignment is not None:
            return {"head.": rate / _PAIR_FACTOR, "alignment.": rate * _PAIR_FACTOR}
        return {} if self.is_frozen else {"head.": rate}

    @torch.no_grad()
    def soften(self) -> None:
        if not self._target.has_logits:
            return
        factor, layer = self.head.softening, self.head.classify
        if self._description["pairs"] == "joint":
            factor = min(factor, _JOINT_SOFTENING)
        start = self._target.start_logits().to(layer.bias)
        layer.weight *= factor
        layer.bias.sub_(start).mul_(factor).add_(start)

    def probe(self) -> nn.Module:
        probe = copy.copy(self)
        probe._modules = {**self._modules, "encoder": None}
        return probe


MODELS_ON_ENCODER: dict[str, Callable[["SupervisedLearner[Any]"], nn.Module]] = {
    name: partial(OnEncoder, name) for name in ENCODER_MODELS
}
