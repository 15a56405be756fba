"""Running a BERT's own layers on the real tokens alone. Only its attention sees a padded grid."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_BERTS = ("bert", "roberta", "xlm-roberta")
_LEAST_PADDING = 0.02  # below which moving the tokens costs what it saves


def gains_by_unpadding(network: Any, mask: Tensor) -> bool:
    """An accelerator would have to be waited for, and a traced graph needs the plain form."""
    if not mask.is_cpu or torch.compiler.is_compiling():
        return False
    is_plain_bert = network.config.model_type in _BERTS and not network.config.is_decoder
    return is_plain_bert and bool(mask.sum() < (1 - _LEAST_PADDING) * mask.numel())


def _slots(mask: Tensor) -> Tensor:
    """The real tokens' places, and enough of the padding's that kernels meet only a few shapes."""
    real = int(mask.sum())
    step = 1 << max(real.bit_length() - 5, 3)
    return mask.flatten().argsort(descending=True, stable=True)[: real + -real % step]


def unpadded_states(network: Any, mask: Tensor, **inputs: Tensor) -> Tensor:
    """What the network's last layer gives, except that the padding's states mean nothing."""
    slots, heads = _slots(mask), network.config.num_attention_heads

    def padded(tokens: Tensor) -> Tensor:
        grid = tokens.new_zeros(mask.numel(), tokens.shape[1]).index_copy_(0, slots, tokens)
        return grid.unflatten(0, mask.shape)

    tokens = network.embeddings(**inputs).flatten(0, 1).index_select(0, slots)
    for layer in network.encoder.layer:
        own = layer.attention.self
        query, key, value = (
            padded(project(tokens)).unflatten(2, (heads, -1)).transpose(1, 2)
            for project in (own.query, own.key, own.value)
        )
        blends = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        blends = blends.transpose(1, 2).reshape(mask.numel(), -1).index_select(0, slots)
        tokens = layer.attention.output(blends, tokens)
        tokens = layer.output(layer.intermediate(tokens), tokens)
    return padded(tokens)
