"""Making the project's copy of the encoder, with a description of how stagework uses it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_json
from stagework.devices.memory import require_memory
from stagework.inputs.image.resizing import scaled_to
from stagework.inputs.text.tokens import TOKENIZER, encoder_batch, read_tokenizer, sequence_template
from stagework.pretrained.description import (
    DESCRIPTION,
    check_input,
    image_preprocessing,
    optional_json,
    sentence_modules,
)
from stagework.pretrained.encoder import ENCODERS, Encoder
from stagework.pretrained.hub import Pin, check_weights
from stagework.pretrained.network import (
    LOCAL,
    count_parameters,
    load_network,
    loading,
    save_network,
)
from stagework.store.columns import Table

SMALLER = "Choose a smaller encoder, or a machine with more memory."
_FEWEST_JOINT_PAIRS = 15_000
_KEPT_FILES = (
    "README.md",
    "modules.json",
    "sentence_bert_config.json",
    "preprocessor_config.json",
    "*_Pooling/config.json",
    "*_Dense/config.json",
    "*_Dense/model.safetensors",
)


def prepare_encoder(lock: dict[str, Any], examples: Table, device: torch.device) -> Encoder:
    """Write `data/encoder/`, from which all later stages and the saved models take the encoder."""
    pin, kind = Pin(**lock["encoder"]), lock["input"]
    source = pin.files(weights=False)
    check_input(pin.name, source, kind)
    nbytes = 4 * count_parameters(source, pin.name)
    for place in dict.fromkeys([torch.device("cpu"), device]):
        require_memory(nbytes, place, f"the encoder {pin.name}", SMALLER)
    check_weights(pin.name, pin.files(weights=True))

    network = load_network(source, pin.name)
    save_network(network, paths.ENCODER)
    for path in (path for pattern in _KEPT_FILES for path in source.glob(pattern)):
        (copy := paths.ENCODER / path.relative_to(source)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)
    describe = _describe_text if kind == "text" else _describe_image
    description = {
        "name": str(pin),
        "input": kind,
        "width": getattr(network.config, "hidden_size", None),
        **describe(pin.name, source, network, lock["options"], examples),
    }
    with loading(pin.name):
        encoder = ENCODERS[kind](network, paths.ENCODER, description).eval()
        description["flops_per_unit"] = _count_flops(encoder)
    write_json(paths.ENCODER / DESCRIPTION, description)
    return encoder.to(device)


def _describe_text(
    name: str, source: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    with loading(name) as transformers:
        own = transformers.AutoTokenizer.from_pretrained(source, **LOCAL)
        own.save_pretrained(paths.ENCODER)
    # Without any files, transformers makes up a tokenizer that has only the special tokens.
    if not (paths.ENCODER / TOKENIZER).is_file() or len(own) <= len(own.all_special_ids):
        raise StageworkError(f"encoder: {name} has no tokenizer. Add its {TOKENIZER}.")
    if len(own) > network.get_input_embeddings().num_embeddings:
        raise StageworkError(f"encoder: the tokenizer of {name} has more tokens than its model.")

    modules, pairs = sentence_modules(name, source), None
    if examples.meta["pairs"]:
        # An encoder of sentences compares them well at once, and learns to read both only slowly.
        starts_apart = "pooling" in modules and len(examples) < _FEWEST_JOINT_PAIRS
        pairs = options["pairs"] or ("apart" if starts_apart else "joint")
    template = sequence_template(read_tokenizer(paths.ENCODER), 2 if pairs == "joint" else 1)
    sentence = optional_json(source / "sentence_bert_config.json")
    limits = [sentence.get("max_seq_length"), own.model_max_length, _positions(network)]
    own_limit = min(limit for limit in limits if limit)
    if options["max_tokens"] < len(template):
        raise StageworkError(
            f"tasks.text.chunk.max_tokens must be at least {len(template)} for this encoder."
        )
    return {
        "pooling": ["cls", "mean"],
        "dense": [],
        "unit_length": False,
        **modules,
        "pairs": pairs,
        "template": template,
        "lower_case": bool(sentence.get("do_lower_case")),
        "max_tokens": min(options["max_tokens"], own_limit),
        "is_at_own_limit": own_limit <= options["max_tokens"],
    }


def _positions(network: Any) -> int | None:
    """RoBERTa and its kin number the positions from just after the padding token."""
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(network.config, "max_position_embeddings", None)
    return positions and positions - (0 if padding is None else padding + 1)


def _describe_image(
    name: str, source: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    preprocessing = image_preprocessing(name, source)
    own, patch = max(preprocessing["shape"]), getattr(network.config, "patch_size", 1)
    size = options["size"] or own
    if not options["size"] and np.median(examples["shape"][:, :2].max(1)) <= own / 4:
        size = own // 2  # enlarging tiny images further would cost four times the work
    if size != own:
        step = patch if isinstance(patch, int) else max(patch)
        preprocessing = scaled_to(preprocessing, max(round(size / step), 1) * step)
    return {
        "preprocessing": preprocessing,
        "own_size": own,
        "pairs": None,
    }


def _count_flops(encoder: Encoder) -> int:
    """For one token or one image. It is counted on the CPU, so every machine agrees."""
    description, units = encoder.description, 1
    if description["input"] == "image":
        batch = {"images": torch.zeros(1, 3, *description["preprocessing"]["shape"])}
    else:
        arrays = encoder_batch(description, [[np.zeros(1, np.int64)] * 2])
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        units = sum(array.size for name, array in arrays.items() if name.startswith("ids"))
    # The counter does not know oneDNN's operations.
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with plain, FlopCounterMode(display=False) as counter:
        encoder(batch)
    return max(counter.get_total_flops() // units, 1)
