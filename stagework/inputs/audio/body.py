"""Batches of recordings as tensors, and a small network on their spectrograms."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.inputs.audio.encoder import highest
from stagework.inputs.audio.input import AudioInput
from stagework.inputs.audio.spectra import BANDS
from stagework.inputs.body import Batcher, Body
from stagework.layers.common import convolution
from stagework.store.batching import BatchRng
from stagework.task import Batch

_MOST_HIDDEN = 0.15  # of the bands, and of a window's frames
_SHRINK = 16  # of both axes, by the convolutions


class AudioBatcher(Batcher[AudioInput]):
    free_axes = (0, 1)
    score_batch_size = 16

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        arrays = self.input.collate(chunks, rows, rng)
        if rng and not self.input.state.encoder:
            owners = arrays["windows"].argmax(0)
            for window, draws in zip(
                arrays["frames"], rng.uniform("hide", 2, 2)[owners], strict=True
            ):
                _hide(window, draws)
        return {name: chunks.send(array) for name, array in arrays.items()}


def _hide(window: np.ndarray, draws: np.ndarray) -> None:
    """Blank a stretch of time and a run of bands, as SpecAugment does (Park et al. 2019)."""
    level = window.mean()
    for view, (place, share) in zip((window, window.T), draws.tolist(), strict=True):
        view[int(place * len(view)) :][: int(share * _MOST_HIDDEN * len(view))] = level


class SpectrogramNet(Body):
    """Convolutions on each window, pooled by the mean and the maximum over time."""

    def __init__(self, input: AudioInput, width: int = 16, norm: str = "group") -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 4 * width]
        layers = [convolution(2, 1, width, norm, stride=2)]
        layers += [convolution(2, *sizes, norm, pool=True) for sizes in pairwise(widths)]
        self.layers = nn.Sequential(*layers)
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.width = 8 * width
        self.over_bands = nn.Linear(widths[-1] * BANDS // _SHRINK, self.width // 2)

    def forward(self, batch: Batch) -> Tensor:
        steps = self.layers(batch["frames"][:, None]).movedim(1, 3).flatten(2)
        real = batch["real"][:, ::_SHRINK, None]
        states = self.over_bands(steps).relu().float() * real
        mean = batch["windows"] @ (states.sum(1) / real.sum(1))
        return torch.cat([mean, highest(states.amax(1), batch["windows"])], 1)


BATCHER = AudioBatcher
BODY = SpectrogramNet
