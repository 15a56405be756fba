"""Checkpoint files: nested state in one safetensors file, whose name carries its checksum."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from stagework.core.files import check_version, write_atomically
from stagework.core.log import say
from stagework.inference.weights import on_host
from stagework.store.migrations import migrate_checkpoint

FORMAT_VERSION = 2
_KEPT = 2


class Damaged(Exception):
    """The file does not have the checksum in its name, or is no checkpoint."""


def list_checkpoints(folder: Path) -> list[Path]:
    """List the folder's checkpoints, oldest first."""
    return sorted(folder.glob("checkpoint-*.safetensors"))


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    layout = json.dumps({"format_version": FORMAT_VERSION, "state": _pack(state, tensors)})
    content = safetensors.torch.save(tensors, {"stagework": layout})
    earlier = list_checkpoints(folder)
    number = int(earlier[-1].name.split("-")[1]) + 1 if earlier else 1
    write_atomically(folder / f"checkpoint-{number:08}-{_checksum(content)}.safetensors", content)
    for old in list_checkpoints(folder)[:-_KEPT]:
        old.unlink()


def read_checkpoint(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    # A copy that the user has renamed cannot be checked.
    if re.fullmatch(r"checkpoint-\d+-\w{16}", path.stem) and _checksum(content) not in path.stem:
        raise Damaged(path)
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        layout = json.loads(header["__metadata__"]["stagework"])
        tensors = safetensors.torch.load(content)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        raise Damaged(path) from None
    check_version(path, layout.get("format_version"), FORMAT_VERSION)
    return migrate_checkpoint(_unpack(layout["state"], tensors), layout["format_version"])


def load_newest(folder: Path) -> dict[str, Any] | None:
    for path in reversed(list_checkpoints(folder)):
        try:
            return read_checkpoint(path)
        except Damaged:
            path.rename(path.with_suffix(".damaged"))
            left = "the checkpoint before it" if list_checkpoints(folder) else "the start"
            say(f"The checkpoint {path} is damaged. Falling back to {left}.")
    return None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = on_host(value)
        return {"tensor": name}
    if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
        return {"pairs": [[key, _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_pack(item, tensors) for item in value]
    return value


def _unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        # Freshly allocated memory is aligned as in an unbroken run, which some kernels' sums
        # depend on.
        return tensors[value["tensor"]].clone()
    return {key: _unpack(item, tensors) for key, item in value["pairs"]}
