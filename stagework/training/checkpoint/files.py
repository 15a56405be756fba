"""Checkpoint files: nested state in one safetensors file, without frozen pretrained weights."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.core.files import check_version, write_atomically
from stagework.core.log import say
from stagework.serving.weights import on_host
from stagework.store.migrations import migrate_checkpoint

FORMAT_VERSION = 3
_KEPT = 2
_PLACEHOLDER = "frozen sha256:"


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
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, str | int | float | None):
        raise StageworkError(
            f"a checkpoint cannot hold the {type(value).__name__} in the state of your optimiser, "
            "scheduler or callback. Its state_dict() must return only tensors and JSON types."
        )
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


class FrozenWeights:
    """Replace frozen pretrained tensors in a state by their checksums, to keep checkpoints small.

    That covers the model, its average and the best weights. A tensor that has changed after all,
    such as a running mean, no longer has the checksum, and so it is saved.
    """

    def __init__(self, model: nn.Module, pretrained: set[str]) -> None:
        """`pretrained` names the tensors that the model, still untrained, loaded from files."""
        parameters = model.named_parameters(remove_duplicate=False)
        untrained = pretrained - {name for name, value in parameters if value.requires_grad}
        state = model.state_dict()
        self._tensors = {name: state[name] for name in untrained & state.keys()}
        self._placeholders = {name: _placeholder(value) for name, value in self._tensors.items()}

    def leave_out(self, state: dict[str, Any]) -> dict[str, Any]:
        def swap(name: str, value: Any) -> Any:
            original = self._placeholders.get(name)
            if original and isinstance(value, Tensor) and _placeholder(value) == original:
                return original
            return value

        return _map_values(state, swap)

    def put_back(self, state: dict[str, Any]) -> dict[str, Any]:
        """Restore the frozen tensors. Call it before the state is loaded into the model."""

        def swap(name: str, value: Any) -> Any:
            if not (isinstance(value, str) and value.startswith(_PLACEHOLDER)):
                return value
            if value != self._placeholders.get(name):
                raise StageworkError(
                    f"the checkpoint leaves out the frozen tensor {name}, and train.init_from or "
                    "the encoder no longer gives the same one. Restore the files that the run "
                    "started from."
                )
            return on_host(self._tensors[name])

        return _map_values(state, swap)


def _placeholder(tensor: Tensor) -> str:
    content = on_host(tensor).flatten().view(torch.uint8).numpy()
    return _PLACEHOLDER + hashlib.sha256(content.data).hexdigest()


def _map_values(state: dict[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    return {
        key: _map_values(value, change) if isinstance(value, dict) else change(key, value)
        for key, value in state.items()
    }
