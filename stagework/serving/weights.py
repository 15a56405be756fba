"""Copy, write and read a model's tensors by name."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from stagework.core.errors import StageworkError
from stagework.core.files import write_atomically

Weights = dict[str, Tensor]


def on_host(tensor: Tensor) -> Tensor:
    """Copy the tensor to the CPU, where later steps cannot change it."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def plain_weights(state: Mapping[str, Tensor]) -> Weights:
    """Copy the state to the CPU, with weight normalisation folded back into ordinary weights."""
    weights = {}
    for name, tensor in state.items():
        if ".pos_conv_embed." in name:  # which an encoder of waveforms normalises by itself
            weights[name] = on_host(tensor)
        elif name.endswith("parametrizations.weight.original1"):
            gain = state[name[:-1] + "0"]
            plain = name.removesuffix("parametrizations.weight.original1") + "weight"
            weights[plain] = on_host(torch._weight_norm(tensor, gain, 0))
        elif not name.endswith("parametrizations.weight.original0"):
            weights[name] = on_host(tensor)
    return weights


def write_weights(path: Path, weights: Weights) -> None:
    write_atomically(path, safetensors.torch.save(weights))


def read_weights(path: Path) -> Weights:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise StageworkError(f"{path} is not a whole safetensors file ({error}).") from None
