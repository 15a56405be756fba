"""Run a pretrained image encoder."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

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
        for name, parameter in network.named_parameters():
            # These are resized to fit the image, and a GPU cannot repeat that step's gradient.
            if name.endswith(("position_embeddings", "relative_position_bias_table")):
                parameter.requires_grad_(False)
        accepted = set(inspect.signature(network.forward).parameters)
        self._options = dict.fromkeys(accepted & {"interpolate_pos_encoding"}, True)
        if description.get("middle_layer"):
            self._options["output_hidden_states"] = True

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        """Pool the last layer, and a transformer's middle one, which knows more of textures."""
        pixels = (batch["images"] - self.mean) / self.deviation
        outputs = self.network(pixel_values=pixels, **self._options)
        last = outputs.last_hidden_state.float()
        if last.ndim == 4:
            return last.mean((2, 3)), None
        pooled = self._pooled(last)
        if layers := outputs.hidden_states:
            middle = layers[len(layers) // 2].float()
            pooled += self._pooled(functional.layer_norm(middle, middle.shape[-1:]))
        return torch.cat(pooled, 1), None

    def _pooled(self, states: Tensor) -> list[Tensor]:
        """Return the class token and the patches' mean."""
        patches = states[:, 1 + getattr(self.network.config, "num_register_tokens", 0) :]
        return [states[:, 0], patches.mean(1)]


ENCODER = ImageEncoder
