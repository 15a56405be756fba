"""Low-rank updates to an encoder (Hu et al., 2021), through peft."""

import re
from typing import Any

from torch import Tensor, nn

from stagework.core.errors import StageworkError

_SCALE = 2  # of the update, whatever its rank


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
    """The weights of the plain network that computes the same."""
    plain = {
        name.replace(".base_layer", ""): weights[name] for name in weights if "lora_" not in name
    }
    for name, down in weights.items():
        if ".lora_A." in name:
            up, own = weights[name.replace("lora_A", "lora_B")], name.split("lora_A")[0] + "weight"
            plain[own] = plain[own] + _SCALE * (up.flatten(1) @ down.flatten(1)).view_as(plain[own])
    return plain
