"""Run a pretrained image encoder."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagework.pretrained.network import Encoder
from stagework.task import Batch


class ImageEncoder(Encoder):
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, folder: Path, description: dict[str, Any]) -> None:
        super().__init__(network, folder, description)
        for name in ("mean", "deviation"):
            values = torch.tensor(description["preprocessing"][name]).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)
        accepted = set(inspect.signature(network.forward).parameters)
        self._options = dict.fromkeys(accepted & {"interpolate_pos_encoding"}, True)

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        """Pool the last layer. A transformer gives its class token and its patches' mean."""
        pixels = (batch["images"] - self.mean) / self.deviation
        states = self.network(pixel_values=pixels, **self._options).last_hidden_state.float()
        if states.ndim == 4:
            return states.mean((2, 3)), None
        patches = states[:, 1 + getattr(self.network.config, "num_register_tokens", 0) :]
        return torch.cat([states[:, 0], patches.mean(1)], 1), None


ENCODER = ImageEncoder
