"""Make the project's copy of the encoder, with a description of how stagework uses it."""

import shutil
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.core.files import write_json
from stagework.devices.memory import require_memory
from stagework.pretrained.description import DESCRIPTION, check_input
from stagework.pretrained.hub import Pin, check_weights
from stagework.pretrained.network import (
    Encoder,
    count_parameters,
    load_encoder,
    load_network,
    loading,
    save_network,
)
from stagework.store.columns import Table

SMALLER = "Choose a smaller encoder, or a machine with more memory."
_KEPT_FILES = (
    "README.md",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "preprocessor_config.json",
    "*_Pooling/config.json",
    "*_Dense/config.json",
    "*_Dense/model.safetensors",
)


def prepare_encoder(
    lock: dict[str, Any], examples: Table, folder: Path, device: torch.device
) -> Encoder:
    """Write the folder, from which all later stages and the saved models take the encoder."""
    pin, kind = Pin(**lock["encoder"]), lock["input"]
    source = pin.files(weights=False)
    check_input(pin.name, source, kind)
    nbytes = 4 * count_parameters(source, pin.name)
    for place in dict.fromkeys([torch.device("cpu"), device]):
        require_memory(nbytes, place, f"the encoder {pin.name}", SMALLER)
    check_weights(pin.name, pin.files(weights=True))

    network = load_network(source, pin.name)
    save_network(network, folder)
    for path in (path for pattern in _KEPT_FILES for path in source.glob(pattern)):
        (copy := folder / path.relative_to(source)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)
    module = registry.plugin("inputs", kind, "embedder")
    description = {
        "name": str(pin),
        "input": kind,
        "width": getattr(network.config, "hidden_size", None),
        **module.describe(pin.name, source, folder, network, lock["options"], examples),
    }
    with loading(pin.name):
        encoder = load_encoder(folder, description, network)
        batch, units = module.sample_batch(description)
        description["flops_per_unit"] = _count_flops(encoder, batch, units)
        with torch.no_grad():
            is_steady = torch.allclose(encoder(batch)[0], encoder(batch)[0], 1e-4, 1e-5, True)
    if not is_steady:
        raise StageworkError(
            f"encoder: {pin.name} gives another embedding each time that it sees an input, as "
            "models that mask at random do. Choose another encoder."
        )
    write_json(folder / DESCRIPTION, description)
    return encoder


def _count_flops(encoder: Encoder, batch: dict[str, torch.Tensor], units: int) -> int:
    """Count the operations for one token or image, on the CPU so that every machine agrees."""
    # The counter does not know oneDNN's operations.
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with plain, FlopCounterMode(display=False) as counter:
        encoder(batch)
    return max(counter.get_total_flops() // units, 1)
