"""Leaving frozen pretrained weights out of checkpoints, since a resumed run loads them again."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.inference.weights import on_host

_PLACEHOLDER = "frozen sha256:"


class FrozenWeights:
    """Swaps such tensors for their checksums, wherever a state holds them under their names.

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
        """Call it before the state is loaded into the model."""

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
