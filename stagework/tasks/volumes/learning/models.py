"""A U-Net, a classifier that can start from its encoder, and a lighter classifier."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from stagework.engine.layers import Dropout, Residual, convolution
from stagework.store.normaliser import Normaliser
from stagework.task import Batch
from stagework.tasks.volumes.settings import Model


def _widths(settings: Model) -> list[int]:
    return [settings.width * 2 ** min(level, 4) for level in range(settings.levels)]


class Encoder(nn.ModuleList):
    """Gives the features at full size, and at each halving of it."""

    def __init__(self, channels: int, settings: Model) -> None:
        widths = _widths(settings)
        super().__init__([convolution(3, channels, widths[0], settings.norm)])
        for narrow, wide in pairwise(widths):
            halve = convolution(3, narrow, wide, settings.norm, stride=2)
            self.append(nn.Sequential(halve, Residual(convolution(3, wide, wide, settings.norm))))

    def forward(self, voxels: Tensor) -> list[Tensor]:
        features = [voxels]
        for level in self:
            features.append(level(features[-1]))
        return features[1:]


class UNet(nn.Module):
    """Its skips are added, not concatenated, which halves the decoder's work."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        widths = _widths(settings)
        self.encoder = Encoder(normaliser.facts["channels"], settings)
        self.dropout = Dropout(settings.dropout)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in pairwise(widths[::-1])
        )
        self.decoder = nn.ModuleList(
            convolution(3, width, width, settings.norm) for width in widths[-2::-1]
        )
        self.segment = nn.Conv3d(widths[0], len(normaliser.facts["labels"]), 1)
        # Starting from the classes' shares saves learning that most is background.
        counts = torch.tensor(normaliser.facts["label_counts"]) + 1.0
        self.segment.bias = nn.Parameter((counts / counts.sum()).log())

    def forward(self, batch: Batch) -> Tensor:
        *skips, features = self.encoder(batch["voxels"])
        features = self.dropout(features)
        for enlarge, decode in zip(self.enlarge, self.decoder, strict=True):
            features = decode(enlarge(features).add_(skips.pop()))
        return self.segment(features).contiguous()  # softmax wants the classes apart


def log_mean_exp(values: Tensor, sharpness: float) -> Tensor:
    """Over the last axis: the mean for a small sharpness, and the maximum for a large one."""
    return ((sharpness * values).logsumexp(-1) - math.log(values.shape[-1])) / sharpness


class Resnet(nn.Module):
    """The U-Net's encoder, and a classifier on its pooled regions."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        self.pooling, self.sharpness = settings.pooling, settings.sharpness
        width = self.add_body(normaliser.facts["channels"], settings)
        self.dropout = Dropout(settings.dropout)
        self.classify = nn.Linear(width, len(normaliser.facts["labels"]))

    def add_body(self, channels: int, settings: Model) -> int:
        """Returns the width of the regions."""
        width = _widths(settings)[-1]
        self.encoder = Encoder(channels, settings)
        self.regions = convolution(3, width, 2 * width, settings.norm, stride=2)
        return 2 * width

    def read(self, voxels: Tensor) -> Tensor:
        return self.regions(self.encoder(voxels)[-1])

    def forward(self, batch: Batch) -> Tensor:
        regions = self.read(batch["voxels"]).flatten(2)
        if self.pooling == "log_mean_exp":
            pooled = log_mean_exp(regions, self.sharpness)
        else:
            pooled = regions.mean(2) if self.pooling == "mean" else regions.amax(2)
        return self.classify(self.dropout(pooled))


class Poolnet(Resnet):
    """Halves by taking maxima from its first layer on, so it does little work at full size."""

    def add_body(self, channels: int, settings: Model) -> int:
        widths = [channels, *_widths(settings)]
        self.regions = nn.Sequential(
            *(
                convolution(3, narrow, wide, settings.norm, pool=True)
                for narrow, wide in pairwise(widths)
            ),
            Residual(convolution(3, widths[-1], widths[-1], settings.norm)),
        )
        return widths[-1]

    def read(self, voxels: Tensor) -> Tensor:
        return self.regions(voxels)
