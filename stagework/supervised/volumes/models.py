"""A U-Net, a classifier that can start from its encoder, and a lighter classifier."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.inputs.volume.plan import Stride
from stagework.layers.common import Dropout, Residual, convolution
from stagework.supervised.volumes.settings import Model
from stagework.targets.target import Head
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.supervised.volumes.learner import Learner


def _widths(settings: Model, strides: list[Stride]) -> list[int]:
    return [settings.width * 2 ** min(level, 4) for level in range(len(strides) + 1)]


class Encoder(nn.ModuleList):
    """Gives the features at full size, and at each halving of it."""

    def __init__(self, channels: int, settings: Model, strides: list[Stride]) -> None:
        widths = _widths(settings, strides)
        super().__init__([convolution(3, channels, widths[0], settings.norm)])
        for (narrow, wide), stride in zip(pairwise(widths), strides, strict=True):
            halve = convolution(3, narrow, wide, settings.norm, stride)
            self.append(nn.Sequential(halve, Residual(convolution(3, wide, wide, settings.norm))))

    def forward(self, voxels: Tensor) -> list[Tensor]:
        features = [voxels]
        for level in self:
            features.append(level(features[-1]))
        return features[1:]


class UNet(nn.Module):
    """A U-Net whose skips are added, not concatenated, which halves the decoder's work."""

    def __init__(self, channels: int, settings: Model, strides: list[Stride], head: Head) -> None:
        super().__init__()
        widths = _widths(settings, strides)
        self.encoder = Encoder(channels, settings, strides)
        self.dropout = Dropout(settings.dropout)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(wide, narrow, stride, stride)
            for (wide, narrow), stride in zip(pairwise(widths[::-1]), strides[::-1], strict=True)
        )
        self.decoder = nn.ModuleList(
            convolution(3, width, width, settings.norm) for width in widths[-2::-1]
        )
        self.segment = head(widths[0])

    def forward(self, batch: Batch) -> Tensor:
        *skips, features = self.encoder(batch["voxels"])
        features = self.dropout(features)
        for enlarge, decode in zip(self.enlarge, self.decoder, strict=True):
            features = decode(enlarge(features).add_(skips.pop()))
        return self.segment(features).contiguous()  # softmax wants the classes apart


def log_mean_exp(values: Tensor, sharpness: float) -> Tensor:
    """Pool the last axis: like the mean for a small sharpness, and the maximum for a large one."""
    return ((sharpness * values).logsumexp(-1) - math.log(values.shape[-1])) / sharpness


class PooledClassifier(nn.Module):
    """Pools the regions that a subclass finds in a scan, and classifies the result."""

    def __init__(self, channels: int, settings: Model, strides: list[Stride], head: Head) -> None:
        super().__init__()
        self.pooling, self.sharpness = settings.pooling, settings.sharpness
        width = self.add_body(channels, settings, strides)
        self.dropout = Dropout(settings.dropout)
        self.classify = head(width)

    def add_body(self, channels: int, settings: Model, strides: list[Stride]) -> int:
        """Add the layers that `features` uses, and return the width of their output."""
        raise NotImplementedError

    def features(self, voxels: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        regions = self.features(batch["voxels"]).flatten(2)
        if self.pooling == "log_mean_exp":
            pooled = log_mean_exp(regions, self.sharpness)
        else:
            pooled = regions.mean(2) if self.pooling == "mean" else regions.amax(2)
        return self.classify(self.dropout(pooled))


class Resnet(PooledClassifier):
    """The U-Net's encoder, followed by one more halving."""

    def add_body(self, channels: int, settings: Model, strides: list[Stride]) -> int:
        width = _widths(settings, strides)[-1]
        self.encoder = Encoder(channels, settings, strides)
        self.regions = convolution(3, width, 2 * width, settings.norm, stride=2)
        return 2 * width

    def features(self, voxels: Tensor) -> Tensor:
        return self.regions(self.encoder(voxels)[-1])


class Poolnet(PooledClassifier):
    """Max-pools from its first layer on, so that it does little work at full size."""

    def add_body(self, channels: int, settings: Model, strides: list[Stride]) -> int:
        widths = [channels, *_widths(settings, strides)]
        self.regions = nn.Sequential(
            *(
                convolution(3, narrow, wide, settings.norm, pool=True)
                for narrow, wide in pairwise(widths)
            ),
            Residual(convolution(3, widths[-1], widths[-1], settings.norm)),
        )
        return widths[-1]

    def features(self, voxels: Tensor) -> Tensor:
        return self.regions(voxels)


_SEGMENTERS: dict[str, Callable[..., nn.Module]] = {"unet": UNet}
_CLASSIFIERS: dict[str, Callable[..., nn.Module]] = {"poolnet": Poolnet, "resnet": Resnet}


def _network(name: str, learner: "Learner") -> nn.Module:
    suited = _SEGMENTERS if learner.target.labels.per_position else _CLASSIFIERS
    if name not in suited:
        raise StageworkError(
            f"model: {name} does not suit this data's labels. Use {' or '.join(suited)}."
        )
    channels, strides = learner.scan.state.channels, learner.scan.strides
    network = suited[name](channels, learner.settings.model, strides, learner.target.head)
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


MODELS: dict[str, Callable[["Learner"], nn.Module]] = {
    **{name: partial(_network, name) for name in (*_SEGMENTERS, *_CLASSIFIERS)},
    "majority": lambda learner: learner.target.prior("voxels"),
}
