"""Run a pretrained text encoder, with the pooling that it was published with."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.devices.precision import in_fp32
from stagework.pretrained.network import Encoder
from stagework.task import Batch

_MOST_TOKENS = 8192  # whose activations are held at once
_MOST_PACKED = 768  # tokens, beyond which attention costs more than padding does
_PLAIN_ATTENTION = ("bert", "roberta", "xlm-roberta", "distilbert")  # each token sees all others


class PairTokens(NamedTuple):
    """The tokens of both texts, side by side along the second axis."""

    states: Tensor  # of the last layer
    words: Tensor  # of the word table
    first: Tensor  # true at the first text's real tokens
    second: Tensor


def _weighted(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)


# By the names that sentence-transformers gives them. Padding comes last, and never counts.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(~mask[..., None], -torch.inf).amax(1),
    "mean": _weighted,
    "mean_sqrt_len_tokens": lambda states, mask: (
        _weighted(states, mask) * mask.sum(1, keepdim=True).sqrt()
    ),
    "weightedmean": lambda states, mask: _weighted(states, mask.cumsum(1) * mask),
    "lasttoken": lambda states, mask: _weighted(
        states, mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))
    ),
}
_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU}


class TextEncoder(Encoder):
    def __init__(self, network: Any, folder: Path, description: dict[str, Any]) -> None:
        super().__init__(network, folder, description)
        layers = (_dense(folder / path) for path in description["dense"])
        self.dense = nn.Sequential(*layers).requires_grad_(False)

    def _gains_by_packing(self, mask: Tensor) -> bool:
        if torch.compiler.is_exporting() or torch.is_grad_enabled() or not mask.is_cpu:
            return False
        is_plain = self.network.config.model_type == "bert"  # whose positions count from zero
        return is_plain and int(mask.sum()) < min(_MOST_PACKED, 0.8 * mask.numel())

    def _packed_states(self, batch: Batch) -> Tensor:
        """Run a few texts of unlike lengths as one sequence, in which each sees only itself."""
        rows, places = (mask := batch["mask0"]).nonzero(as_tuple=True)
        packed = self.network(
            input_ids=batch["ids0"][mask][None],
            token_type_ids=batch["types0"][mask][None],
            position_ids=places[None],
            attention_mask=(rows[:, None] == rows)[None, None],
        ).last_hidden_state[0]
        return torch.zeros(*mask.shape, packed.shape[1]).index_put((rows, places), packed.float())

    def _pooled(self, states: Tensor, batch: Batch, side: int) -> Tensor:
        mask = batch[f"mask{side}"]
        if self.description["pairs"] == "joint":
            # The encoder's own pooling was never trained on two texts, so each is pooled by itself.
            texts = (
                _weighted(states, mask & side_mask)
                for side_mask in (~batch["second0"], batch["second0"])
            )
            return torch.cat([states[:, 0], pair_features(*texts)], 1)
        pooled = torch.cat(
            [POOLINGS[name](states, mask) for name in self.description["pooling"]], 1
        )
        return self.finished(self.dense(pooled).float())

    def finished(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors) if self.description["unit_length"] else vectors

    def embed_sequences(self, batch: Batch) -> Tensor:
        """Embed each sequence: a single text, a joint pair, or one text of a pair."""
        return self._pooled(token_states(self.network, batch, 0), batch, 0)

    def _embed_windows(self, batch: Batch) -> Tensor:
        """Embed a few windows at a time, so that memory does not grow with a text's length."""
        ids = batch["ids0"]
        if torch.compiler.is_exporting() or ids.numel() <= _MOST_TOKENS:
            return self.embed_sequences(batch)
        size, vectors = max(_MOST_TOKENS // ids.shape[1], 1), []
        for start in range(0, len(ids), size):
            part = {name: batch[name][start : start + size] for name in ("ids0", "types0", "mask0")}
            vectors.append(checkpoint(self.embed_sequences, part, use_reentrant=False))
        return torch.cat(vectors)

    def forward(self, batch: Batch) -> tuple[Tensor, PairTokens | None]:
        if "windows" in batch:
            vectors = self._embed_windows(batch)
            with in_fp32(vectors.device):
                return self.finished(batch["windows"] @ vectors), None
        if not (pairs := self.description["pairs"]):
            if self._gains_by_packing(batch["mask0"]):
                return self._pooled(self._packed_states(batch), batch, 0), None
            return self.embed_sequences(batch), None
        sides = range(2 if pairs == "apart" else 1)
        states = [token_states(self.network, batch, side) for side in sides]
        pooled = [self._pooled(states[side], batch, side) for side in sides]
        ids, mask, second = (
            torch.cat([batch[f"{name}{side}"] for side in sides], 1)
            for name in ("ids", "mask", "second")
        )
        words = self.network.get_input_embeddings()(ids).detach()
        tokens = PairTokens(torch.cat(states, 1), words, mask & ~second, mask & second)
        return (pair_features(*pooled) if pairs == "apart" else pooled[0]), tokens


def token_states(network: Any, batch: Batch, side: int) -> Tensor:
    more = {}
    if getattr(network.config, "type_vocab_size", 0) > 1:
        more["token_type_ids"] = batch[f"types{side}"]
    ids, mask = batch[f"ids{side}"], batch[f"mask{side}"]
    if not ids.is_cpu and network.config.model_type in _PLAIN_ATTENTION:
        # Given a mask of two axes, transformers waits for the device to see if it pads.
        mask = mask[:, None, None]
    return network(input_ids=ids, attention_mask=mask, **more).last_hidden_state.float()


def pair_features(first: Tensor, second: Tensor) -> Tensor:
    """Join both vectors, their absolute difference, their product and their cosine."""
    # At this length the values are near 1, and so are their products.
    first, second = (functional.normalize(text) * text.shape[1] ** 0.5 for text in (first, second))
    product = first * second
    cosine = product.mean(1, keepdim=True)
    return torch.cat([first, second, (first - second).abs(), product, cosine], 1)


def _dense(folder: Path) -> nn.Module:
    config = read_json(folder / "config.json")
    activation = config["activation_function"].rpartition(".")[2]
    if activation not in _ACTIVATIONS or not (folder / "model.safetensors").is_file():
        raise StageworkError(
            f"the encoder's layer {folder.name} has no model.safetensors, or an activation that "
            "stagework lacks. Choose another encoder."
        )
    layer = nn.Linear(config["in_features"], config["out_features"], config["bias"])
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    layer.load_state_dict({name.removeprefix("linear."): weights[name] for name in weights})
    return nn.Sequential(layer, _ACTIVATIONS[activation]())


ENCODER = TextEncoder
