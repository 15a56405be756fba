"""Networks that give each image an embedding, and logits for the training classes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.inputs.image.input import ImageInput
from stagework.layers.common import BatchNorm, Dropout, Residual, convolution
from stagework.layers.dense import Linear
from stagework.pretrained.model import MODELS_ON_ENCODER
from stagework.supervised.images.settings import Model
from stagework.targets.target import Outputs, Target
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.supervised.images.learner import Learner

_LARGEST_LAST_GRID = 8


def _mlp(shape: list[int], settings: Model) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], 16 * settings.width), nn.ReLU()]


def _two_convolutions(
    channels: int, layers: list[tuple[int, int]], activation: type[nn.Module]
) -> list[nn.Module]:
    steps: list[nn.Module] = []
    for width, kernel in layers:
        steps += [
            nn.Conv2d(channels, width, kernel, padding=(kernel - 1) // 2),
            nn.MaxPool2d(2, ceil_mode=True),
            activation(),
        ]
        channels = width
    return steps


def _lenet(shape: list[int], settings: Model) -> list[nn.Module]:
    return _two_convolutions(shape[2], [(settings.width // 2, 5), (settings.width, 5)], nn.ReLU)


def _chopra(shape: list[int], settings: Model) -> list[nn.Module]:
    return _two_convolutions(shape[2], [(15, 7), (45, 6)], nn.Tanh)


def _resnet(shape: list[int], settings: Model) -> list[nn.Module]:
    """Halves the grid until it is small, with a residual layer at each size but the first."""
    width, side = settings.width, -(-max(shape[:2]) // 2)
    steps: list[nn.Module] = [convolution(2, shape[2], width, settings.norm, pool=True)]
    while len(steps) == 1 or side > _LARGEST_LAST_GRID:
        wider, side = min(2 * width, 4 * settings.width), -(-side // 2)
        steps += [
            convolution(2, width, wider, settings.norm, pool=True),
            Residual(convolution(2, wider, wider, settings.norm)),
        ]
        width = wider
    return [*steps, convolution(2, width, 2 * width, settings.norm, pool=True)]


BODIES: dict[str, Callable[[list[int], Model], list[nn.Module]]] = {
    "resnet": _resnet,
    "mlp": _mlp,
    "lenet": _lenet,
    "chopra": _chopra,
}


class Network(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, name: str, image: ImageInput, settings: Model, target: Target[Any], mirrors: bool
    ) -> None:
        super().__init__()
        height, width, channels = shape = image.state.shape
        for key, values in image.arrays.items():
            self.register_buffer(key, torch.tensor(values / 255).view(-1, 1, 1), persistent=False)
        self.mirrors = mirrors
        self.body = nn.Sequential(*BODIES[name](shape, settings), nn.Flatten())
        with torch.no_grad():
            features = self.body.eval()(torch.zeros(1, channels, height, width)).shape[1]
        self.body.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dropout = Dropout(settings.dropout)
        size = settings.embedding or (250 if name == "chopra" else 256)
        self.embed: nn.Module
        if target.needs_embedding and not settings.embedding and name != "chopra":
            # A dense layer keeps only what tells the training people apart, and new people
            # differ in other ways.
            size = features
            self.embed = (
                BatchNorm(size, affine=False) if settings.norm == "batch" else nn.Identity()
            )
        else:
            self.embed = Linear(features, size)
        self.classify = target.head(size)

    def forward(self, batch: Batch) -> Outputs:
        images = (batch["images"] - self.mean) / self.deviation
        views = [images, images.flip(3)] if self.mirrors and not self.training else [images]
        embeddings = torch.stack([self.embed(self.dropout(self.body(view))) for view in views])
        return {
            "embedding": functional.normalize(embeddings.mean(0).float()),
            "logits": self.classify(embeddings.relu()).mean(0),
        }


class Baseline(nn.Module):
    """Gives the raw pixels as the embedding, and the target's prior as the logits."""

    def __init__(self, prior: nn.Module, shrink: int) -> None:
        super().__init__()
        self.prior, self.shrink = prior, shrink

    def forward(self, batch: Batch) -> Outputs:
        pixels = functional.avg_pool2d(batch["images"], self.shrink)
        embedding = functional.normalize(pixels.flatten(1))
        return {"embedding": embedding, "logits": self.prior(batch)}


def _network(name: str, learner: "Learner") -> nn.Module:
    settings = learner.settings.model
    mirrors = settings.mirror_average and 1 in (learner.batchers[""].augment.reflect or [])
    return Network(name, learner.image, settings, learner.target, mirrors)


def _baseline(learner: "Learner") -> nn.Module:
    # An encoder's images are large, and every test image's pixels would be kept in memory.
    shrink = max(min(learner.image.state.shape[:2]) // 48, 1) if learner.encoder else 1
    return Baseline(learner.target.prior("images"), shrink)


MODELS: dict[str, Callable[["Learner"], nn.Module]] = {
    **{name: partial(_network, name) for name in BODIES},
    "majority": _baseline,
    "pixels": _baseline,
    **MODELS_ON_ENCODER,
}
