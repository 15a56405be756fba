"""Read a Hugging Face model's token embeddings and tokenizer, without loading the model."""

import re
from pathlib import Path

import numpy as np

from stagework.core.errors import StageworkError, listing

_KEY = "tasks.text.normalise.vectors"
_TABLE_NAME = re.compile(
    r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared|embedding)\.weight$|^embeddings$"
)


def read_hub_model(reference: str) -> tuple[str, np.ndarray]:
    """Return the tokenizer as JSON, and a vector for each token of `name[@revision]`."""
    from stagework.pretrained.hub import pin_on_hub

    try:
        pin = pin_on_hub(reference)
        folder = pin.files(weights=True)
    except StageworkError as error:
        cause = str(error).removeprefix("encoder: ").partition(" Or download the encoder")[0]
        raise StageworkError(f"{_KEY}: {cause}") from None
    tokenizer, weights = folder / "tokenizer.json", folder / "model.safetensors"
    if missing := [path.name for path in (tokenizer, weights) if not path.is_file()]:
        raise StageworkError(f"{_KEY}: {pin.name} has no {listing(missing)}. Choose another model.")
    return tokenizer.read_text("utf-8"), read_token_table(weights)


def read_token_table(path: Path) -> np.ndarray:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:  # through torch, because NumPy has no bfloat16
        names = sorted(file.keys())
        for name in filter(_TABLE_NAME.search, names):
            if (table := file.get_tensor(name)).is_floating_point():
                return np.array(table.float().numpy())
    raise StageworkError(f"{path} has no table of token vectors among: {listing(names, 8)}.")
