"""Describe a pretrained encoder of words. It is fine-tuned, so no embeddings are cached."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagework.core.log import say
from stagework.inputs.text import embedder as text
from stagework.inputs.text.tokens import read_tokenizer
from stagework.store.columns import Table


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    described = text.describe_tokens(name, source, folder, network, options["max_tokens"])
    tokenizer = read_tokenizer(folder)
    if tokenizer.encode("The").ids == tokenizer.encode("the").ids:
        say(f"Warning: {name} does not see capitals, which often mark a name.")
    return described | {"pairs": None}


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    batch, tokens = text.sample_batch(description)
    return batch | {"starts": torch.zeros(1, 1, dtype=torch.long)}, tokens


EMBEDDER = None
