"""A Hugging Face model's token table and tokenizer, without loading the model."""

import json
import re
from pathlib import Path

import numpy as np

from stagework.core.errors import StageworkError, listing

_TABLE_NAME = re.compile(
    r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared|embedding)\.weight$|^embeddings$"
)
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_hub_model(reference: str) -> tuple[str, np.ndarray]:
    """The tokenizer as JSON, and a vector for each token. `reference` is `name[@revision]`."""
    tokenizer = _fetch(reference, "tokenizer.json").read_text("utf-8")
    return tokenizer, read_token_table(_fetch(reference, "model.safetensors"))


def _fetch(reference: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    name, _, revision = reference.partition("@")
    try:
        return Path(hf_hub_download(name, file, revision=revision or None))
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise StageworkError(
            f"tasks.text.normalise.vectors: cannot get {file} of '{reference}' from Hugging Face "
            f"({cause}). Check the name; with no network, copy the model into HF_HOME's cache."
        ) from None


def read_token_table(path: Path) -> np.ndarray:
    """Read by offset, because numpy, and so safetensors without torch, has no bfloat16."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        names = sorted(name for name in header if _TABLE_NAME.search(name))
        if not names or header[names[0]]["dtype"] not in _TYPES:
            raise StageworkError(
                f"{path} has no table of token vectors among: {listing(header, 8)}."
            )
        entry = header[names[0]]
        start, end = entry["data_offsets"]
        file.seek(start, 1)
        table = np.frombuffer(file.read(end - start), _TYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
    if entry["dtype"] == "BF16":
        table = (table.astype(np.uint32) << 16).view(np.float32)
    return table.astype(np.float32)
