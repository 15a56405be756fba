"""Run Whisper's encoder or an encoder of waveforms, and pool all of its layers."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from stagework.devices.precision import in_fp32
from stagework.pretrained.network import Encoder
from stagework.task import Batch

_MOST_FRAMES = 8000  # whose activations are held at once


class AudioEncoder(Encoder):
    def _layers(self, frames: Tensor) -> list[Tensor]:
        network = self.network
        if not self.description["bands"]:
            return list(network(frames.flatten(1), output_hidden_states=True).hidden_states[1:])
        # Whisper's own `forward` insists on 30 seconds, most of which would be padding.
        states = functional.gelu(network.conv2(functional.gelu(network.conv1(frames.mT)))).mT
        layers = [states + network.embed_positions.weight[: states.shape[1]]]
        for layer in network.layers:
            layers.append(layer(layers[-1], None))
        return layers[1:]

    def embed_windows(self, frames: Tensor, real: Tensor) -> Tensor:
        """Return each layer's mean. The early layers know sounds, and the late ones speech."""
        layers = self._layers(frames)
        states = torch.cat([functional.layer_norm(x.float(), x.shape[2:]) for x in layers], 2)
        size, count = int(real.shape[1]), int(states.shape[1])  # fixed in an export too
        weights = real[:, :: round(size / count)][:, :count, None]
        return (states * weights).sum(1) / weights.sum(1)

    def pooled(self, windows: Tensor, shares: Tensor) -> Tensor:
        """Average the windows. Their maximum keeps a brief sound in a long recording."""
        if not self.description["is_long"]:
            return shares @ windows
        return torch.cat([shares @ windows, highest(windows, shares)], 1)

    def forward(self, batch: Batch) -> tuple[Tensor, None]:
        frames, real = batch["frames"], batch["real"]
        size = max(_MOST_FRAMES // frames.shape[1], 1)
        if torch.compiler.is_exporting() or len(frames) <= size:
            windows = self.embed_windows(frames, real)
        else:
            parts = zip(frames.split(size), real.split(size), strict=True)
            windows = torch.cat(
                [checkpoint(self.embed_windows, *part, use_reentrant=False) for part in parts]
            )
        with in_fp32(windows.device):
            return self.pooled(windows, batch["windows"]), None


def highest(windows: Tensor, shares: Tensor) -> Tensor:
    """Return the maximum over each recording's windows."""
    return windows.where(shares[..., None] > 0, -1e4).amax(1)


ENCODER = AudioEncoder
